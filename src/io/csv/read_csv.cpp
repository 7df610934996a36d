#include <ATen/ops/tensor.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "io/csv/characters.h"
#include "io/csv/columns.h"

namespace fulgur::detail::csv {

namespace {

void check_options(const CsvOptions& options) {
  require_at_least("read_csv", "footer_rows", options.footer_rows.value_or(0), 0);
  require_at_least("read_csv", "header_line", options.header_line.value_or(0), 0);
  for (const int64_t line : options.skip_lines) require_at_least("read_csv", "skip_lines", line, 1);
  if (const int64_t year = options.two_digit_year_max.value_or(1000); year < 1000 || year > 9999)
    fail("read_csv: two_digit_year_max must be a year of four digits, but is {}", year);
}

/// If -999 is listed as missing, so is -999.0.
void blank_missing_numbers(ColumnScan& scan) {
  for (const std::string& spelling : scan.grid.options.missing) {
    const ParsedValues readings = read_number(spelling);
    if (readings.values[0] == readings.values[1] || !readings.fits(1))
      std::ranges::replace(scan.values, readings.values[0], double{NAN});
  }
}

Column column_of(ColumnScan scan) {
  if (scan.kind == ColumnKind::text) return text_column(scan);
  warn_of_future_years(scan);
  // A boolean column keeps its own words for false and true, so that predictions can use them.
  std::vector<std::string> words;
  if (scan.kind == ColumnKind::boolean) words = {"false", "true"};
  for (size_t value = 0; value < words.size(); ++value) {
    const auto found = std::ranges::find(scan.values, static_cast<double>(value));
    if (found != scan.values.end()) words[value] = scan.cell(found - scan.values.begin());
  }
  return {scan.name, scan.kind, at::tensor(scan.values), std::move(words)};
}

/// `, line 3, column 2 ("width")`
std::string place_text(const Place& place) {
  std::string text = place.line > 0 ? fmt::format(", line {}", place.line) : "";
  if (place.column > 0) text += fmt::format(", column {}", place.column);
  return place.name.empty() ? text : fmt::format("{} ({})", text, shown(place.name));
}

}  // namespace

std::string describe(const Place& place) {
  return fmt::format("read_csv: \"{}\"{}", place.request.path.string(), place_text(place));
}

void add_problem(const Place& place, const std::string& text) {
  constexpr size_t most = 50;
  std::vector<std::string>& problems = place.request.problems;
  if (problems.size() == most) problems.emplace_back(": further columns are not listed");
  if (problems.size() < most || place.column == 0)
    problems.push_back(place_text(place) + ": " + text);
}

void throw_problems(const Request& request) {
  if (request.problems.size() == 1) fail("{}{}", describe({request}), request.problems[0]);
  for (std::string& problem : request.problems) problem.replace(0, 2, "\n  ");
  fail("{}:{}", describe({request}), fmt::join(request.problems, ""));
}

Table read_table(const Request& request) {
  const CsvOptions& options = request.options;
  check_options(options);
  Grid grid(request);
  const std::vector<ColumnSpec> specs = choose_columns(grid);
  const bool footer_is_known = options.footer_rows || drop_labelled_footer(grid);
  grid.report_bad_rows();

  std::vector<ColumnScan> scans;
  scans.reserve(specs.size());
  for (const ColumnSpec& column : specs) scans.push_back(scan_column(grid, column));
  report_invalid_cells(grid, scans);
  Dialect dialect{options};
  dialect.date_order = settle_convention(grid, scans, ColumnKind::date);
  dialect.decimal_mark = settle_convention(grid, scans, ColumnKind::number);
  dialect.delimiter = grid.layout.delimiter;
  for (ColumnScan& scan : scans) {
    if (scan.kind != ColumnKind::number) continue;
    blank_missing_numbers(scan);
    if (scan.has_units) report_mixed_units(scan);
  }
  if (!footer_is_known) report_row_of_sums(grid, scans);
  if (!request.problems.empty()) throw_problems(request);

  warn_of_sentinels(scans);
  std::vector<Column> columns;
  columns.reserve(scans.size());
  for (ColumnScan& scan : scans) columns.push_back(column_of(std::move(scan)));
  return with_dialect(Table(std::move(columns)), std::move(dialect));
}

}  // namespace fulgur::detail::csv

fulgur::Table fulgur::read_csv(const std::filesystem::path& path, const CsvOptions& options) {
  return detail::csv::read_table({.path = path, .options = options});
}
