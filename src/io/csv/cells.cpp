#include "io/csv/cells.h"

#include <fast_float/fast_float.h>

#include <algorithm>
#include <iterator>
#include <system_error>

#include "io/csv/characters.h"

namespace fulgur::detail::csv {

namespace {

/// NaN unless all of the text is one number, as C writes it but for the decimal mark.
double c_number(std::string_view text, char mark = '.') {
  double value = 0;
  const fast_float::parse_options options(fast_float::chars_format::general, mark);
  const auto result = fast_float::from_chars_advanced(text.begin(), text.end(), value, options);
  const bool underflow = result.ec == std::errc::result_out_of_range && value == 0;
  return result.ptr == text.end() && (result.ec == std::errc() || underflow) ? value : NAN;
}

/// Whether these are digits in groups of thousands, or of lakhs and crores.
bool well_grouped(std::string_view whole) {
  const size_t first = std::ranges::find_if_not(whole, is_digit) - whole.begin();
  if (first == 0 || first > 3 || whole[0] == '0') return false;
  const char separator = whole[first];
  for (whole.remove_prefix(first); !whole.empty();) {
    const size_t size = std::min(whole.find(separator, 1), whole.size()) - 1;
    const bool lakhs = size == 2 && separator == ',' && first < 3 && whole.size() > 3;
    if ((size != 3 && !lakhs) || !only_digits(whole.substr(1, size))) return false;
    whole.remove_prefix(size + 1);
  }
  return true;
}

double value_with_mark(std::string_view digits, std::string_view exponent, char mark) {
  const size_t split = std::min(digits.find(mark), digits.size());
  const std::string_view whole = digits.substr(0, split);
  const std::string_view fraction = digits.substr(std::min(split + 1, digits.size()));
  if (!only_digits(fraction) || (!only_digits(whole) && !well_grouped(whole))) return NAN;
  std::string text;
  std::ranges::copy_if(whole, std::back_inserter(text), is_digit);
  return c_number(text.append(".").append(fraction).append(exponent));
}

/// Takes a percent sign or a currency off either end.
std::string_view take_unit(std::string_view& text) {
  constexpr std::string_view units[] = {"%", "us$", "r$",  "$",   "€",   "£",   "¥",  "₹",  "₽",
                                        "₩", "₺",   "usd", "eur", "gbp", "chf", "kr", "zł", "kč"};
  if (text.empty() || (is_digit(text.front()) && is_digit(text.back()))) return {};
  for (const std::string_view unit : units) {
    // Letters that run into digits, as in KR12, are a code.
    const bool code = unit.back() >= 'a' && unit.back() <= 'z' && text.size() > unit.size() &&
                      is_digit(text[unit.size()]);
    if (take_suffix(text, unit) || (!code && take_prefix(text, unit))) {
      text = trim(text);
      return unit;
    }
  }
  return {};
}

/// Takes a sign off, or an accountant's brackets; 0 if there is none.
int take_sign(std::string_view& text) {
  int sign = -1;
  if (text.starts_with('(') && text.ends_with(')')) {
    text = text.substr(1, text.size() - 2);
  } else if (!take_prefix(text, "-") && !take_suffix(text, "-")) {
    sign = take_prefix(text, "+") ? 1 : 0;
  }
  text = trim(text);
  return sign;
}

ParsedValues read_formatted_number(std::string_view text) {
  ParsedValues readings;
  int sign = take_sign(text);
  readings.unit = take_unit(text);
  if (sign == 0) sign = take_sign(text);

  const std::string_view digits = text.substr(0, text.find_first_not_of("0123456789.,' "));
  std::string_view exponent = text.substr(digits.size());
  if (!exponent.empty() && (exponent[0] != 'e' || !readings.unit.empty())) return {};
  if (readings.unit == "%") exponent = "e-2";
  for (size_t i = 0; i < 2; ++i)
    readings.values[i] =
        value_with_mark(digits, exponent, decimal_marks[i][0]) * (sign < 0 ? -1 : 1);
  return readings;
}

}  // namespace

ParsedValues read_number(std::string_view cell) {
  for (size_t i = 0; i < 2; ++i) {
    const char mark = decimal_marks[i][0];
    const double value = c_number(cell, mark);
    if (std::isnan(value)) continue;
    if (cell.find(mark) == std::string_view::npos) return {.values = {value, value, NAN}};
    take_prefix(cell, "-");
    ParsedValues readings;
    readings.values[i] = value;
    if (cell.size() >= 5 && cell.size() <= 7 && cell[cell.size() - 4] == mark && well_grouped(cell))
      readings.values[1 - i] = std::round(value * 1000);
    return readings;
  }
  const auto letter = [](char c) { return is_ascii(c) && !is_digit(c); };
  if (cell.size() > 100 || std::ranges::all_of(cell, letter)) return {};
  return read_formatted_number(plain(cell));
}

ParsedValues read_cell(std::string_view cell, ColumnKind kind, bool asked, int year_max) {
  if (kind == ColumnKind::number) return read_number(cell);
  if (kind == ColumnKind::time) return read_time(cell);
  if (kind == ColumnKind::date && asked && cell.size() == 8 && only_digits(cell))
    return read_date(std::string(cell).insert(6, "-").insert(4, "-"), year_max);
  if (kind == ColumnKind::date) return read_date(cell, year_max);
  if (kind != ColumnKind::boolean || cell.size() > 16) return {};
  const std::string word = plain(cell);
  if (is_one_of(word, {"true", "yes", "wahr", "vrai", "verdadero"})) return ParsedValues::always(1);
  if (is_one_of(word, {"false", "no", "falsch", "faux", "falso"})) return ParsedValues::always(0);
  if (asked && is_one_of(word, {"1", "1.0", "y", "t"})) return ParsedValues::always(1);
  return ParsedValues::always(asked && is_one_of(word, {"0", "0.0", "n", "f"}) ? 0 : NAN);
}

bool means_missing(std::string_view cell, bool among_texts) {
  if (cell.size() > 16) return false;
  if (is_one_of(cell, {"",        "?",     "NA",    "N/A",    "n/a",    "NaN",   "nan",
                       "NULL",    "null",  "<NA>",  "\\N",    "#N/A",   "#NV",   "#DIV/0!",
                       "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!", "#WERT!"}))
    return true;
  return !among_texts && is_one_of(plain(cell), {"na", "n/a", "n.a.", "nan", "-nan", "nat", "null",
                                                 "(null)", "none", "nil", "missing", "(blank)", "-",
                                                 "--", "---", "\u2014", ".", ".."});
}

std::optional<ColumnKind> kind_of(std::string_view cell) {
  for (const ColumnKind kind :
       {ColumnKind::number, ColumnKind::boolean, ColumnKind::date, ColumnKind::time}) {
    if (read_cell(cell, kind, /*asked=*/false, posix_year_max).fits_any()) return kind;
  }
  if (means_missing(cell, /*among_texts=*/false)) return std::nullopt;
  return ColumnKind::text;
}

}  // namespace fulgur::detail::csv
