
#include <algorithm>
#include <cmath>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "io/csv/characters.h"
#include "io/csv/columns.h"

namespace fulgur::detail::csv {

namespace {

bool names_a_summary(std::string_view cell) {
  constexpr std::string_view labels[] = {
      "total",      "totals", "grand total",   "subtotal", "sum",    "average",
      "avg",        "mean",   "median",        "summe",    "gesamt", "gesamtergebnis",
      "mittelwert", "somme",  "total général", "moyenne",  "totale", "totaal",
      "suma",       "итого",  "合计",          "合計"};
  const std::string folded = fold(cell);
  return std::ranges::count(labels, trim(folded.substr(0, folded.find_first_of(":(")))) > 0;
}

size_t cells_filled(const Grid& grid, size_t row) {
  size_t filled = 0;
  for (size_t column = 0; column < grid.num_columns(); ++column)
    filled += !grid.cell(row, column).empty();
  return filled;
}

void drop_footer(Grid& grid, size_t row, size_t column, std::string_view what) {
  const Place place = grid.place(row, column);
  const size_t rows = grid.drop_rows_from(row);
  report(place, "{} looks like {}; {} to drop the rows from here on, or {} to keep them",
         shown(grid.cell(row, column)), what, set_option("footer_rows", rows),
         set_option("footer_rows", 0));
}

}  // namespace

bool drop_labelled_footer(Grid& grid) {
  const size_t rows = grid.num_rows();
  for (size_t row = rows - std::min<size_t>(rows - 1, 5); row < rows; ++row) {
    size_t column = 0;
    while (column + 1 < grid.num_columns() && grid.cell(row, column).empty()) ++column;
    const std::string_view cell = grid.cell(row, column);
    const bool summary = names_a_summary(cell);
    const bool note = cells_filled(grid, row) == 1 && cells_filled(grid, 0) > 2 &&
                      cell.find(' ') != std::string_view::npos &&
                      kind_of(cell) == ColumnKind::text && cells_filled(grid, rows - 1) == 1;
    if (!summary && !note) continue;
    // "Average" may be one of the column's categories.
    if (std::ranges::count(grid.cells(column), cell) > 1) continue;
    drop_footer(grid, row, column, summary ? "a row of totals" : "a note");
    return true;
  }
  return false;
}

void report_row_of_sums(Grid& grid, std::span<const ColumnScan> scans) {
  const size_t last = grid.num_rows() - 1;
  std::vector<size_t> summed, others;
  for (const ColumnScan& scan : scans) {
    if (scan.kind != ColumnKind::number || std::isnan(scan.values[last])) continue;
    double sum = 0;
    size_t terms = 0;
    for (const double value : std::span(scan.values).first(last)) {
      if (std::isnan(value) || value == 0) continue;
      sum += value;
      ++terms;
    }
    // A spreadsheet adds the values up before it rounds them for show.
    const bool is_sum = terms >= 3 && std::abs(sum - scan.values[last]) < 1e-4 * std::abs(sum);
    (is_sum ? summed : others).push_back(scan.index);
  }
  const bool has_gaps = cells_filled(grid, last) < cells_filled(grid, 0);
  if (summed.size() > others.size() && (summed.size() > 1 || has_gaps || last >= 10))
    drop_footer(grid, last, summed[0], "the sum of the rows above");
}

}  // namespace fulgur::detail::csv
