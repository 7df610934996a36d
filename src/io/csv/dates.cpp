#include <fmt/chrono.h>
#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <string>
#include <string_view>
#include <utility>

#include "io/csv/cells.h"
#include "io/csv/characters.h"

namespace fulgur::detail::csv {

namespace {

/// A run of digits, or the name of a month.
struct DatePart {
  int value = 0;
  size_t digits = 0;

  bool is_name() const { return value > 0 && digits == 0; }
};

DatePart take_digits(std::string_view& text, size_t most = 5) {
  DatePart part;
  for (; part.digits < std::min(most, text.size()) && is_digit(text[part.digits]); ++part.digits)
    part.value = part.value * 10 + (text[part.digits] - '0');
  text.remove_prefix(part.digits);
  return part;
}

/// Takes one of the names, or three or more of its letters. Gives its place from 1, or else 0.
int take_name(std::string_view& text, std::initializer_list<std::string_view> names) {
  const std::string_view word =
      text.substr(0, text.find_first_not_of("abcdefghijklmnopqrstuvwxyz"));
  const auto* found = std::ranges::find_if(
      names, [&](std::string_view name) { return word.size() >= 3 && name.starts_with(word); });
  if (found == names.end()) return 0;
  text.remove_prefix(word.size());
  return static_cast<int>(found - names.begin()) + 1;
}

DatePart take_date_part(std::string_view& text) {
  if (const DatePart part = take_digits(text); part.digits > 0) {
    for (const std::string_view ending : {"st", "nd", "rd", "th"}) take_prefix(text, ending);
    return part;
  }
  return {.value = take_name(text, {"january", "february", "march", "april", "may", "june", "july",
                                    "august", "september", "october", "november", "december"})};
}

std::string_view take_separator(std::string_view& text) {
  const std::string_view separator = text.substr(0, text.find_first_not_of("-/., "));
  text.remove_prefix(separator.size());
  return trim(separator);
}

/// Takes 10:30, 10:30:15.25 or 9:05 pm, and gives the seconds since midnight or NaN.
double take_clock(std::string_view& text) {
  DatePart hours = take_digits(text, 2);
  if (hours.digits == 0 || !take_prefix(text, ":")) return NAN;
  const DatePart minutes = take_digits(text);
  const DatePart seconds = take_prefix(text, ":") ? take_digits(text) : DatePart{.digits = 2};
  if (minutes.digits != 2 || seconds.digits != 2 || minutes.value > 59 || seconds.value > 60)
    return NAN;
  const DatePart fraction =
      take_prefix(text, ".") || take_prefix(text, ",") ? take_digits(text, 9) : DatePart();
  text = trim(text);
  if (const bool late = take_prefix(text, "pm") || take_prefix(text, "p.m.");
      late || take_prefix(text, "am") || take_prefix(text, "a.m.")) {
    if (hours.value > 12) return NAN;
    hours.value = hours.value % 12 + (late ? 12 : 0);
  }
  const double time = hours.value * 3600 + minutes.value * 60 + seconds.value +
                      fraction.value / std::pow(10.0, fraction.digits);
  return time <= day_seconds ? time : NAN;
}

/// The seconds by which a zone is ahead of UTC, or NaN.
double zone_offset(std::string_view text) {
  for (const std::string_view utc : {"z", "utc", "gmt"}) take_prefix(text, utc);
  if (text.empty()) return 0;
  const bool behind = take_prefix(text, "-");
  if (!behind && !take_prefix(text, "+")) return NAN;
  const DatePart hours = take_digits(text, 2);
  take_prefix(text, ":");
  const DatePart minutes = take_digits(text, 2);
  if (!text.empty() || hours.digits == 0 || hours.value > 14 || minutes.value > 59) return NAN;
  return (behind ? -60 : 60) * (hours.value * 60 + minutes.value);
}

double midnight_of(DatePart year, DatePart month, DatePart day, int year_max = posix_year_max) {
  if ((year.digits != 4 && year.digits != 2) || month.digits > 2 || day.digits > 2 || day.is_name())
    return NAN;
  if (year.digits == 2) year.value = year_max - (year_max - year.value) % 100;
  const auto date = std::chrono::year(year.value) / month.value / day.value;
  return date.ok()
             ? std::chrono::sys_days(date).time_since_epoch() / std::chrono::duration<double>(1)
             : NAN;
}

/// 2024-01, 01/2024 and Jan 2024 are the first of the month.
ParsedValues read_month(DatePart a, DatePart b, std::string_view separator) {
  if (b.digits == 4) std::swap(a, b);
  const bool month = b.is_name() || (b.digits == 2 && (separator == "-" || separator == "/"));
  if (!month || a.digits != 4 || a.value < 1800 || a.value > 2200) return {};
  return ParsedValues::always(midnight_of(a, b, {1, 1}));
}

ParsedValues read_day(DatePart a, DatePart b, DatePart c, std::string_view separator,
                      int year_max) {
  if (a.digits == 4) return ParsedValues::always(midnight_of(a, b, c));
  if (a.is_name()) return ParsedValues::always(midnight_of(c, a, b, year_max));
  if (b.is_name()) return ParsedValues::always(midnight_of(c, b, a, year_max));
  // 1.2.10 is a version, and 12 10 2024 could be anything.
  const bool dotted = separator == ".";
  if ((dotted && a.digits + b.digits + c.digits < 6) ||
      (!dotted && separator != "/" && separator != "-"))
    return {};
  return {.values = {midnight_of(c, b, a, year_max), midnight_of(c, a, b, year_max),
                     midnight_of(a, b, c, year_max)},
          .rare = {false, dotted, separator != "-"}};
}

}  // namespace

ParsedValues read_date(std::string_view cell, int year_max) {
  if (cell.size() < 6 || cell.size() > 64) return {};
  const std::string lower = plain(cell);
  std::string_view text = lower;
  if (take_name(text, {"monday", "tuesday", "wednesday", "thursday", "friday", "saturday",
                       "sunday"}) != 0)
    take_separator(text);
  const DatePart a = take_date_part(text);
  const std::string_view separator = take_separator(text);
  const DatePart b = take_date_part(text);
  if (text.empty()) return read_month(a, b, separator);
  if (take_separator(text) != separator && !a.is_name() && !b.is_name()) return {};
  ParsedValues readings = read_day(a, b, take_date_part(text), separator, year_max);
  if (text.empty() || text == ".") return readings;

  if (!take_prefix(text, "t")) take_separator(text);
  const double time = take_clock(text);
  const double offset = zone_offset(trim(text));
  for (double& value : readings.values) value += time - offset;
  return readings;
}

ParsedValues read_time(std::string_view cell) {
  if (cell.size() > 32 || cell.find(':') == std::string_view::npos) return {};
  const std::string lower = plain(cell);
  std::string_view text = lower;
  const double time = take_clock(text);
  return text.empty() ? ParsedValues::always(time) : ParsedValues();
}

std::string time_text(double seconds) {
  const std::chrono::microseconds time(std::llround(seconds * 1e6));
  std::string text = fmt::format("{:02}:{:%M:%S}", time / std::chrono::hours(1), time);
  text.erase(text.find_last_not_of('0') + 1);
  if (text.ends_with('.')) text.pop_back();
  return text;
}

std::string date_text(double seconds) {
  const double midnight = std::floor(seconds / day_seconds) * day_seconds;
  const std::string date = fmt::format("{:%F}", fmt::gmtime(std::lround(midnight)));
  return seconds == midnight ? date : date + " " + time_text(seconds - midnight);
}

}  // namespace fulgur::detail::csv
