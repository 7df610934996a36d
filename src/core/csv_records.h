// The one parser of CSV, for tables and for a metrics.csv.
#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace fulgur::detail::csv {

constexpr size_t most_columns = 100'000;

/// One row of the text. Its cells lack their outer quotes.
struct Record {
  int64_t line = 0;
  std::vector<std::string_view> cells;
  size_t extent = 0;             ///< The cells up to the last that is not empty.
  std::vector<size_t> escaped;   ///< The cells in which each quote still stands doubled.
  size_t empty_cells_above = 0;  ///< Of the row just above, if that held nothing.
  size_t badly_quoted = 0;       ///< The first such cell, counted from 1, or 0.
  bool starts_quoted = false;
  bool has_line_end = true;

  /// The cells, with one quote for each doubled one.
  std::vector<std::string> texts() const;
};

struct Format {
  char delimiter = ',';
  int64_t first_line = 1;  ///< Earlier lines, like the skipped ones, need not be CSV at all.
  std::set<int64_t> skipped_lines{};
  bool verbatim = false;  ///< Cells keep their spaces, and the apostrophe that guards a formula.
};

/// Splits text into records, and skips empty ones. It never throws, so that delimiters can be
/// tried out: a record with too many cells is cut off just beyond `most_columns`.
class RecordReader {
 public:
  RecordReader(std::string_view text, Format format) : text_(text), format_(std::move(format)) {}

  /// False at the end of the text.
  bool next(Record& record);

 private:
  bool skip_line();
  bool is_delimiter(char c) const {
    return c == format_.delimiter || (c == '\t' && format_.delimiter == ' ');
  }
  std::string_view take_bare_cell();
  std::string_view take_cell(Record& record);

  std::string_view text_;
  Format format_;
  size_t at_ = 0;
  int64_t line_ = 1;
};

}  // namespace fulgur::detail::csv
