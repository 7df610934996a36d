// The steps from a grid of text to typed columns, in the order in which read_table takes them.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "io/csv/cells.h"
#include "io/csv/grid.h"

namespace fulgur::detail::csv {

/// A column of the grid, and the result of parsing it as one kind. Text has no values here.
struct ColumnScan : ColumnSpec {
  const Grid& grid;
  ColumnKind kind = ColumnKind::text;
  std::vector<double> values{};                    ///< At first, under the first convention.
  std::vector<size_t> invalid{};                   ///< The rows whose cells are of another kind.
  std::array<std::optional<size_t>, 3> refuted{};  ///< The first row against each convention.
  bool varies = false;                             ///< Whether the convention makes a difference.
  bool has_units = false;

  std::string_view cell(size_t row) const { return grid.cell(row, index); }
  Place place(size_t row) const { return grid.place(row, index); }
  /// Whether the cell would count as missing in a column of that kind.
  bool is_missing(size_t row, ColumnKind among) const;
  /// A missing cell fits no convention.
  ParsedValues readings(size_t row) const;
  /// Reports a cell that differs from an earlier one in `what`, such as its unit.
  void report_mismatch(size_t row, size_t earlier, std::string_view what) const;
};

/// Checks that the first row is a header, and matches the request's column names against it.
std::vector<ColumnSpec> choose_columns(Grid& grid);
/// Reports and drops the last rows if they are labelled as totals or are notes; true if it did.
bool drop_labelled_footer(Grid& grid);
/// Parses the column as the kind that was requested, or else infers its kind.
ColumnScan scan_column(const Grid& grid, const ColumnSpec& column);
void report_invalid_cells(const Grid& grid, std::span<const ColumnScan> scans);
/// Finds the decimal mark or the date order of each column of that kind, and sets its values.
/// Returns the convention if all columns that depend on one agree.
std::string settle_convention(const Grid& grid, std::span<ColumnScan> scans, ColumnKind kind);
void report_mixed_units(const ColumnScan& scan);
void report_row_of_sums(Grid& grid, std::span<const ColumnScan> scans);
void warn_of_sentinels(std::span<const ColumnScan> scans);
void warn_of_future_years(const ColumnScan& scan);
/// The column with its categories sorted, each in its most common spelling.
Column text_column(const ColumnScan& scan);

}  // namespace fulgur::detail::csv
