#pragma once

#include <array>
#include <cmath>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "fulgur/io/table.h"

namespace fulgur::detail::csv {

/// The conventions for numbers, and for dates, by the values of their options.
constexpr std::array<std::string_view, 2> decimal_marks = {".", ","};
constexpr std::array<std::string_view, 3> date_orders = {"dmy", "mdy", "ymd"};
/// POSIX reads the year 68 as 2068, and 69 as 1969.
constexpr int posix_year_max = 2068;
constexpr double day_seconds = 86400;

/// What a cell means under each convention; NaN under those that it does not fit.
struct ParsedValues {
  std::array<double, 3> values{NAN, NAN, NAN};
  /// The conventions that are too rare for such a cell to be assumed unasked.
  std::array<bool, 3> rare{};
  std::string_view unit{};  ///< "%" or a currency.

  static ParsedValues always(double value) { return {.values = {value, value, value}}; }
  bool fits(size_t convention) const { return !std::isnan(values[convention]); }
  bool fits_any() const { return fits(0) || fits(1) || fits(2); }
};

ParsedValues read_number(std::string_view cell);
ParsedValues read_date(std::string_view cell, int year_max);
ParsedValues read_time(std::string_view cell);
/// `asked` admits the spellings that would not give the kind away, such as 20240131 or Y.
ParsedValues read_cell(std::string_view cell, ColumnKind kind, bool asked, int year_max);

/// Whether it is a usual spelling of a missing cell. Among texts, "None" and "-" are texts.
bool means_missing(std::string_view cell, bool among_texts);
/// The kind that the cell has by itself; none if it is missing.
std::optional<ColumnKind> kind_of(std::string_view cell);

constexpr std::array kind_names = {"number", "boolean", "date", "time", "text"};
inline std::string_view kind_name(ColumnKind kind) { return kind_names[static_cast<size_t>(kind)]; }

/// Valid while the column lives.
inline std::span<const double> values_of(const Column& column) {
  return {column.values().const_data_ptr<double>(), static_cast<size_t>(column.size())};
}

/// 2024-01-31, or 2024-01-31 10:30:00.
std::string date_text(double seconds);
std::string time_text(double seconds);

}  // namespace fulgur::detail::csv
