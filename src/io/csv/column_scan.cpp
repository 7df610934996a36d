#include <algorithm>
#include <cmath>
#include <map>
#include <optional>
#include <string_view>
#include <unordered_map>

#include "io/csv/characters.h"
#include "io/csv/columns.h"

namespace fulgur::detail::csv {

namespace {

ColumnScan scan_as(ColumnScan scan, ColumnKind kind) {
  scan.kind = kind;
  if (kind == ColumnKind::text) return scan;
  scan.values.assign(scan.grid.num_rows(), NAN);
  for (const size_t row : scan.grid.rows()) {
    const ParsedValues readings = scan.readings(row);
    if (!readings.fits_any()) {
      if (!scan.is_missing(row, kind)) scan.invalid.push_back(row);
      continue;
    }
    scan.values[row] = readings.values[0];
    scan.has_units |= !readings.unit.empty();
    for (size_t i = 0; i < scan.refuted.size(); ++i) {
      if (!readings.fits(i) && !scan.refuted[i]) scan.refuted[i] = row;
      if (readings.fits(i) && readings.values[i] != readings.values[0]) scan.varies = true;
    }
  }
  return scan;
}

std::optional<ColumnKind> kind_at(const ColumnScan& scan, size_t row) {
  return scan.is_missing(row, ColumnKind::number) ? std::nullopt : kind_of(scan.cell(row));
}

ColumnKind first_kind(const ColumnScan& scan) {
  for (const size_t row : scan.grid.rows())
    if (const auto kind = kind_at(scan, row)) return *kind;
  return ColumnKind::number;
}

/// Text, unless the column would be numbers, dates or times but for a few stray cells.
ColumnKind kind_of_mixture(const ColumnScan& scan) {
  struct Count {
    size_t cells = 0, distinct = 0;
  };
  Count all;
  std::map<ColumnKind, Count> counts;
  const Count& texts = counts[ColumnKind::text];
  std::unordered_map<std::string_view, std::optional<ColumnKind>> kinds;
  for (const size_t row : scan.grid.rows()) {
    const auto [entry, is_new] = kinds.try_emplace(scan.cell(row));
    if (is_new) entry->second = kind_at(scan, row);
    if (!entry->second) continue;
    for (Count* count : {&counts[*entry->second], &all})
      *count = {count->cells + 1, count->distinct + is_new};
    // Names and prose need not be read to the end.
    if (texts.distinct > 1000 && texts.cells * 10 > row * 9) break;
  }
  const ColumnKind kind = std::ranges::max({ColumnKind::number, ColumnKind::date, ColumnKind::time},
                                           {}, [&](ColumnKind one) { return counts[one].cells; });
  const Count values = counts[kind];
  const Count strays{all.cells - values.cells, all.distinct - values.distinct};
  if (strays.cells == 0 || (values.cells < strays.cells && values.distinct <= 2 * strays.distinct))
    return ColumnKind::text;
  // Such as 0, 1, 2 and 3+; or ticket numbers, of which many have letters.
  const bool levels = all.distinct <= 12 && strays.cells >= 3 * strays.distinct;
  if (!levels && (strays.distinct <= 3 || strays.cells * 10 <= all.cells)) return kind;
  size_t row = 0;
  while (kind_at(scan, row).value_or(kind) == kind) ++row;
  inform("{}: the column is read as text, since {} of its {} cells, such as {}, are not {}s",
         describe(scan.place(row)), strays.cells, all.cells, shown(scan.cell(row)),
         kind_name(kind));
  return ColumnKind::text;
}

/// Whether these are digits that a number would not keep: postcodes like 01234, or long keys.
bool holds_codes(const ColumnScan& scan) {
  bool loses_digits = false;
  for (const size_t row : scan.grid.rows()) {
    const std::string_view cell = scan.cell(row);
    if (only_digits(cell)) {
      loses_digits |= (cell.size() > 2 && cell[0] == '0') || scan.values[row] >= 0x1p53;
    } else if (!scan.is_missing(row, scan.kind)) {
      return false;
    }
  }
  return loses_digits;
}

/// Beside only "yes" or only "no", a word like "none" or "-" is the other category.
bool holds_categories(const ColumnScan& scan) {
  if (std::ranges::count(scan.values, 0) > 0 && std::ranges::count(scan.values, 1) > 0)
    return false;
  return std::ranges::any_of(scan.grid.rows(), [&](size_t row) {
    return std::isnan(scan.values[row]) && !scan.is_missing(row, ColumnKind::text);
  });
}

bool is_empty_or_listed(const ColumnScan& scan, size_t row) {
  const std::string_view cell = scan.cell(row);
  return cell.empty() || std::ranges::count(scan.grid.options.missing, cell) > 0;
}

}  // namespace

bool ColumnScan::is_missing(size_t row, ColumnKind among) const {
  const bool is_text = among == ColumnKind::text;
  return is_empty_or_listed(*this, row) ||
         (!(grid.options.exact_text && is_text) && means_missing(cell(row), is_text));
}

ParsedValues ColumnScan::readings(size_t row) const {
  if (is_empty_or_listed(*this, row)) return {};
  ParsedValues readings =
      read_cell(cell(row), kind, asked_kind.has_value(),
                static_cast<int>(grid.options.two_digit_year_max.value_or(posix_year_max)));
  if (kind != ColumnKind::date || !grid.options.date_order.empty()) return readings;
  // A rare order stays only as the last one that fits; settle_convention then reports it.
  ParsedValues usual = readings;
  for (size_t i = 0; i < usual.values.size(); ++i)
    if (usual.rare[i]) usual.values[i] = NAN;
  return usual.fits_any() ? usual : readings;
}

ColumnScan scan_column(const Grid& grid, const ColumnSpec& column) {
  ColumnScan text{column, grid};
  if (column.asked_kind) return scan_as(text, *column.asked_kind);
  ColumnScan scan = scan_as(text, first_kind(text));
  if (scan.kind == ColumnKind::text || !scan.invalid.empty())
    return scan_as(text, kind_of_mixture(text));
  if ((scan.kind == ColumnKind::number && holds_codes(scan)) ||
      (scan.kind == ColumnKind::boolean && holds_categories(scan)))
    return text;
  return scan;
}

}  // namespace fulgur::detail::csv
