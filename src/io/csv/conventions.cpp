

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "io/csv/characters.h"
#include "io/csv/columns.h"

namespace fulgur::detail::csv {

namespace {

/// 1,230 beside 800: a format that drops the decimals of 800 would drop that zero too. Nor does a
/// price in dollars or pounds have a decimal comma.
bool shows_thousands_commas(const ColumnScan& scan) {
  bool bare = false, last_zero = false;
  for (const size_t row : scan.grid.rows()) {
    const ParsedValues readings = scan.readings(row);
    if (!readings.fits_any()) continue;
    if (readings.unit == "$" || readings.unit == "£") return true;
    const double value = std::abs(readings.values[0]);
    const bool has_comma = scan.cell(row).find(',') != std::string_view::npos;
    if (!has_comma && value >= 1000) return false;
    bare = bare || (!has_comma && value > 0);
    last_zero = last_zero || (has_comma && std::fmod(value, 10) == 0);
  }
  return bare && last_zero;
}

/// What is known about a file's decimal mark, or about its date order. Values index `choices`.
struct Convention {
  std::string_view option;
  std::span<const std::string_view> choices;
  std::optional<size_t> requested{}, in_training{};
  std::set<size_t> proven{};  ///< By the columns that fit only one choice.

  std::optional<size_t> index_of(const std::string& choice) const {
    if (choice.empty()) return std::nullopt;
    const size_t index = std::ranges::find(choices, choice) - choices.begin();
    if (index < choices.size()) return index;
    fail(R"(read_csv: {} must be "{}", but is {})", option, fmt::join(choices, R"(" or ")"),
         shown(choice));
  }
  std::string advice(size_t choice) const { return set_option(option, choices[choice]); }
  size_t choose_from_context(const ColumnScan& scan, size_t row, size_t first, size_t other);
  size_t choose(const ColumnScan& scan);
};

std::vector<size_t> viable_choices(const ColumnScan& scan) {
  std::vector<size_t> viable;
  for (size_t i = 0; i < scan.refuted.size(); ++i)
    if (!scan.refuted[i]) viable.push_back(i);
  return viable;
}

/// For a column that fits both `first` and `other`, which differ in that row.
size_t Convention::choose_from_context(const ColumnScan& scan, size_t row, size_t first,
                                       size_t other) {
  const auto known = proven.size() == 1 ? *proven.begin() : in_training;
  if (proven.size() < 2 && known && !scan.refuted.at(*known)) return *known;
  const std::string_view cell = scan.cell(row);
  const bool is_number = scan.kind == ColumnKind::number;
  if (is_number && scan.grid.layout.delimiter == ',' && !proven.contains(1) &&
      (cell.find(',') == std::string_view::npos || shows_thousands_commas(scan))) {
    return 0;
  }
  const auto meaning = [&](size_t choice) {
    const double value = scan.readings(row).values[choice];
    return is_number ? fmt::format("{}", value) : date_text(value);
  };
  report(scan.place(row), "{} could be {} or {}; {} for the first, or {} for the second",
         shown(cell), meaning(first), meaning(other), advice(first), advice(other));
  // The option settles every column, so one report is enough.
  proven = {first};
  return first;
}

size_t Convention::choose(const ColumnScan& scan) {
  if (requested) {
    if (const auto row = scan.refuted.at(*requested)) {
      report(scan.place(*row), R"({} does not fit the {} "{}"; fix the cell or the option)",
             shown(scan.cell(*row)), option, choices[*requested]);
    }
    return *requested;
  }
  const std::vector<size_t> viable = viable_choices(scan);
  if (viable.empty()) {
    const auto [early, late] = std::ranges::minmax({*scan.refuted[0], *scan.refuted[1]});
    scan.report_mismatch(late, early, option);
    return 0;
  }
  for (size_t row = 0; viable.size() > 1 && scan.varies && row < scan.values.size(); ++row) {
    const ParsedValues readings = scan.readings(row);
    for (const size_t other : viable) {
      if (readings.fits(other) && readings.values[other] != readings.values[viable[0]])
        return choose_from_context(scan, row, viable[0], other);
    }
  }
  if (const auto row = scan.refuted[0];
      viable.size() == 1 && row && scan.readings(*row).rare[viable[0]]) {
    report(scan.place(*row), "{} is a date only in an unusual order; fix it, or {}",
           shown(scan.cell(*row)), advice(viable[0]));
  }
  return viable[0];
}

}  // namespace

std::string settle_convention(const Grid& grid, std::span<ColumnScan> scans, ColumnKind kind) {
  const Dialect& trained = grid.request.dialect;
  const bool is_date = kind == ColumnKind::date;
  Convention convention =
      is_date ? Convention{"date_order", date_orders} : Convention{"decimal_mark", decimal_marks};
  const auto option = is_date ? &CsvOptions::date_order : &CsvOptions::decimal_mark;
  convention.requested = convention.index_of(grid.options.*option);
  // A file with another delimiter comes from another program or country.
  if (trained.delimiter == std::string(1, grid.layout.delimiter))
    convention.in_training = convention.index_of(trained.*option);
  for (const ColumnScan& scan : scans) {
    const std::vector<size_t> viable = viable_choices(scan);
    if (scan.kind == kind && viable.size() == 1) convention.proven.insert(viable[0]);
  }
  std::set<size_t> used = convention.proven;
  for (ColumnScan& scan : scans) {
    if (scan.kind != kind) continue;
    const size_t choice = convention.choose(scan);
    if (!scan.varies) continue;
    used.insert(choice);
    for (size_t row = 0; choice != 0 && row < grid.num_rows(); ++row)
      scan.values[row] = scan.readings(row).values[choice];
  }
  return used.size() == 1 ? std::string(convention.choices[*used.begin()]) : "";
}

}  // namespace fulgur::detail::csv
