// Finds values that are invalid, or that parse but probably do not mean what they seem to.
#include <fmt/chrono.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <ctime>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "io/csv/characters.h"
#include "io/csv/columns.h"

namespace fulgur::detail::csv {

namespace {

/// Whether the lowest of `sign * values` looks like a code for a missing value, such as -999.
std::optional<double> find_sentinel(std::span<const double> values, double sign) {
  double lowest = INFINITY, second = INFINITY, highest = -lowest;
  for (const double cell : values) {
    const double value = sign * cell;
    if (!std::isfinite(value)) continue;
    if (value != lowest) second = std::min(second, std::max(lowest, value));
    lowest = std::min(lowest, value);
    highest = std::max(highest, value);
  }
  const double value = sign * lowest, gap = second - lowest, range = highest - second;
  if (values.size() < 10 || highest <= second || value == 0) return std::nullopt;
  const auto count = std::ranges::count(values, value);
  const bool nines =
      std::abs(value) > 9 && fmt::format("{}", value).find_first_not_of("-9.") == std::string::npos;
  // Among amounts that are otherwise never negative.
  const bool only_negative =
      sign > 0 && value < 0 && second >= 0 &&
      (gap > 5 || (value == -1 && range >= 5 && count > 2 * std::ranges::count(values, second)));
  const bool stands_out = gap > 10 * range || only_negative || (nines && value <= -99);
  return (nines && gap > range) || (count > 1 && stands_out) ? std::optional(value) : std::nullopt;
}

}  // namespace

void report_invalid_cells(const Grid& grid, std::span<const ColumnScan> scans) {
  const Request& request = grid.request;
  const CsvOptions& options = grid.options;
  std::set<std::string_view> words(options.missing.begin(), options.missing.end());
  std::vector<std::string> columns = options.text_columns;
  std::set<int64_t> lines;
  for (const ColumnScan& scan : scans) {
    if (scan.invalid.empty()) continue;
    std::set<std::string> distinct;
    for (const size_t row : scan.invalid) {
      distinct.insert(shown(*words.insert(scan.cell(row)).first));
      lines.insert(scan.place(row).line);
    }
    if (!scan.asked_kind) columns.push_back(scan.name);
    const Place place = scan.place(scan.invalid[0]);
    const std::string text = fmt::format(
        "{} {} not a {}{} ({} of {} cells)", join_names({distinct.begin(), distinct.end()}, 10),
        distinct.size() == 1 ? "is" : "are each", kind_name(scan.kind),
        request.wanted.empty() ? "" : ", as the column was in training", scan.invalid.size(),
        grid.num_rows());
    if (options.invalid_as_missing) warn("{}: {}; read as missing", describe(place), text);
    if (!options.invalid_as_missing) add_problem(place, text);
  }
  if (lines.empty() || options.invalid_as_missing) return;
  report({request}, "To read these cells as missing, {}{}", set_option("invalid_as_missing"),
         words.size() > 10 ? "" : ", or " + set_option("missing", words));
  if (const int64_t first = grid.place(0, 0).line; *lines.rbegin() == first) {
    report({request}, "If line {} holds the column names, {}; if it holds units, {}", first,
           set_option("header_line", first), grid.advice_to_skip({first}));
  } else {
    report({request}, "To drop their rows, {}", grid.advice_to_skip(std::move(lines)));
  }
  if (columns.size() > options.text_columns.size() && columns.size() <= 50)
    report({request}, "To read the columns as text, {}", set_option("text_columns", columns));
}

void ColumnScan::report_mismatch(size_t row, size_t earlier, std::string_view what) const {
  report(place(row), "{} has another {} than {} on line {}; write them alike, or {}",
         shown(cell(row)), what, shown(cell(earlier)), place(earlier).line,
         set_option("text_columns", name));
}

// 12 beside 15% may be 12% or 1200%, and dollars are not euros.
void report_mixed_units(const ColumnScan& scan) {
  std::optional<size_t> first;
  std::string_view unit;
  for (const size_t row : scan.grid.rows()) {
    if (std::isnan(scan.values[row]) || scan.values[row] == 0) continue;
    const std::string_view own = scan.readings(row).unit;
    if (first && own != unit && (own == "%" || unit == "%" || (!own.empty() && !unit.empty())))
      return scan.report_mismatch(row, *first, "unit");
    if (!first || (unit.empty() && !own.empty())) {
      first = row;
      unit = own;
    }
  }
}

void warn_of_sentinels(std::span<const ColumnScan> scans) {
  std::map<double, std::vector<const ColumnScan*>> found;
  for (const ColumnScan& scan : scans) {
    if (scan.kind != ColumnKind::number || scan.asked_kind) continue;
    for (const double sign : {1, -1}) {
      if (const auto value = find_sentinel(scan.values, sign)) found[*value].push_back(&scan);
    }
  }
  for (const auto& [value, columns] : found) {
    const ColumnScan& first = *columns[0];
    std::vector<std::string> names, missing = first.grid.options.missing;
    for (const ColumnScan* scan : columns) names.push_back(shown(scan->name));
    const size_t row = std::ranges::find(first.values, value) - first.values.begin();
    missing.push_back(fmt::format("{}", value));
    warn("{}: {} is far from the other values of {}; if it marks a missing value, {}",
         describe(first.place(row)), value, join_names(names, 10), set_option("missing", missing));
  }
}

void warn_of_future_years(const ColumnScan& scan) {
  if (scan.kind != ColumnKind::date || scan.grid.options.two_digit_year_max) return;
  const std::time_t now = std::time(nullptr);
  const int year = 1900 + fmt::gmtime(now).tm_year;
  for (const size_t row : scan.grid.rows()) {
    if (std::isnan(scan.values[row]) || scan.values[row] <= static_cast<double>(now)) continue;
    const std::string_view cell = scan.cell(row);
    const ParsedValues earlier = read_cell(cell, scan.kind, /*asked=*/true, year);
    if (std::ranges::count(earlier.values, scan.values[row]) > 0) continue;
    return warn("{}: {} is read as {}, which is in the future; if all dates are in the past, {}",
                describe(scan.place(row)), shown(cell), date_text(scan.values[row]),
                set_option("two_digit_year_max", year));
  }
}

}  // namespace fulgur::detail::csv
