#pragma once

#include <array>
#include <cstdint>
#include <ranges>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "core/csv_records.h"
#include "io/csv/request.h"

namespace fulgur::detail::csv {

/// Where the table is in the text, and how it is split. Its first line is the header, if any.
struct Layout : Format {
  bool has_row_names = false;  ///< Whether rows start with a cell that the header does not cover.
};

/// Infers from the first rows whatever the options leave open.
Layout find_layout(const Request& request, std::string_view text);

/// A file as a rectangle of cells, which are still text. Malformed rows are set aside.
class Grid {
 public:
  explicit Grid(const Request& call);

  size_t num_columns() const { return header.size(); }
  size_t num_rows() const { return lines_.size(); }

  std::string_view cell(size_t row, size_t column) const {
    const Extent extent = columns_[column][row];
    return {text_.data() + extent.begin, extent.size};
  }
  auto rows() const { return std::views::iota(size_t{0}, num_rows()); }
  auto cells(size_t column) const {
    return rows() | std::views::transform([this, column](size_t row) { return cell(row, column); });
  }
  Place place(size_t row, size_t column) const {
    return {request, lines_[row], column + 1, header[column]};
  }
  Place header_place(size_t column = 0) const { return {request, layout.first_line, column}; }

  /// Drops the rows from this one on, malformed ones included, and returns their number.
  size_t drop_rows_from(size_t row);
  void report_bad_rows() const;
  /// The setting of skip_lines that also skips these lines.
  std::string advice_to_skip(std::set<int64_t> lines) const;

  const Request& request;
  const CsvOptions& options = request.options;
  Layout layout;
  std::vector<std::string> header;  ///< As in the file, so some names may be empty or equal.

 private:
  struct Extent {
    uint32_t begin = 0, size = 0;
  };
  /// The rows with one kind of fault, and a description of the first.
  struct BadRows {
    std::vector<int64_t> lines;
    size_t column = 0;
    std::string fault, fix;
  };

  void unescape(Record& record);
  bool set_aside(const Record& record, size_t least, size_t rows_left);
  void add_row(const Record& record);

  std::string text_;
  std::vector<std::vector<Extent>> columns_;
  std::vector<uint32_t> lines_;
  std::array<BadRows, 3> bad_rows_;  ///< Badly quoted, too long and too short.
};

}  // namespace fulgur::detail::csv
