#include "cli/words.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <numeric>
#include <optional>
#include <system_error>
#include <type_traits>

#include "core/parse_number.h"
#include "core/text.h"
#include "loggers/yaml.h"

namespace fulgur::detail {

namespace {

/// Insertions, deletions, changes, and swaps of neighbours.
size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1), above(row), two_above(row);
  std::iota(row.begin(), row.end(), 0);
  for (size_t i = 1; i <= from.size(); ++i) {
    two_above.swap(above);
    above.swap(row);
    row[0] = i;
    for (size_t j = 1; j <= to.size(); ++j) {
      row[j] = std::min(
          {above[j] + 1, row[j - 1] + 1, above[j - 1] + (from[i - 1] == to[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && from[i - 1] == to[j - 2] && from[i - 2] == to[j - 1])
        row[j] = std::min(row[j], two_above[j - 2] + 1);
    }
  }
  return row.back();
}

std::string comparable(std::string_view name) {
  std::string text = lower_case(name);
  std::ranges::replace(text, '-', '_');
  return text;
}

/// Takes a plus sign and underscores between digits, as YAML and Python do.
template <class T>
std::optional<T> number_from(std::string_view word) {
  if (word.starts_with('+') && !word.starts_with("+-")) word.remove_prefix(1);
  std::string text(word);
  if (!word.starts_with('_') && !word.ends_with('_')) std::erase(text, '_');
  return parse_number<T>(text);
}

std::optional<double> seconds_on_clock(std::string_view word) {
  const auto colons = std::ranges::count(word, ':');
  if (colons != 2 && colons != 3) return std::nullopt;
  double seconds = 0;
  for (const double unit : {1, 60, 3600, 86400}) {
    const size_t colon = word.rfind(':');
    const auto part = number_from<double>(word.substr(colon + 1));
    if (!part || std::signbit(*part)) return std::nullopt;
    seconds += *part * unit;
    if (colon == std::string_view::npos) break;
    word = word.substr(0, colon);
  }
  return seconds;
}

std::optional<double> seconds_with_units(std::string_view word) {
  constexpr std::array<std::pair<std::string_view, double>, 6> units{
      {{"ms", 1e-3}, {"s", 1}, {"min", 60}, {"m", 60}, {"h", 3600}, {"d", 86400}}};
  double seconds = 0;
  const auto skip = [&](size_t letters) {
    word.remove_prefix(std::min(word.find_first_not_of(' ', letters), word.size()));
  };
  do {
    double count = 0;
    const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), count);
    skip(end - word.data());
    const auto* unit =
        std::ranges::find_if(units, [&](const auto& one) { return word.starts_with(one.first); });
    if (error != std::errc() || count < 0 || unit == units.end()) return std::nullopt;
    seconds += count * unit->second;
    skip(unit->first.size());
  } while (!word.empty());
  return seconds;
}

std::string yaml_scalar(StateValue value) {
  constexpr std::string_view key = "k: ";
  const std::string line = to_yaml({{"k", std::move(value)}});
  return line.substr(key.size(), line.size() - key.size() - 1);
}

}  // namespace

Words split_at_commas(std::string_view text) {
  Words parts;
  for (size_t first = 0; first < text.size();) {
    const size_t end = std::min(text.find(',', first), text.size());
    std::string part(text.substr(first, end - first));
    part.erase(part.find_last_not_of(' ') + 1).erase(0, part.find_first_not_of(' '));
    if (!part.empty()) parts.push_back(std::move(part));
    first = end + 1;
  }
  return parts;
}

std::string counted(int64_t count, std::string_view unit) {
  return fmt::format("{} {}{}", count, unit, count == 1 ? "" : "s");
}

std::string did_you_mean(std::string_view word, const Words& names, std::string_view dashes) {
  const std::string typed = comparable(word.substr(0, 200));
  const std::string* closest = nullptr;
  std::pair<bool, size_t> least{};
  for (const std::string& name : names) {
    const std::string known = comparable(name);
    const size_t distance = edit_distance(typed, known);
    const bool is_slip = distance <= std::clamp<size_t>((known.size() + 1) / 3, 1, 3) &&
                         distance < std::max(typed.size(), known.size());
    const bool is_part = (typed.size() > 2 && known.find(typed) != std::string::npos) ||
                         (known.size() > 3 && typed.starts_with(known)) ||
                         typed.ends_with("." + known);
    const std::pair rank(!is_slip, distance);
    if ((is_slip || is_part) && (!closest || rank < least)) {
      closest = &name;
      least = rank;
    }
  }
  if (!closest) return "";
  return dashes.empty() ? fmt::format("; did you mean \"{}\"?", *closest)
                        : fmt::format("; did you mean {}{}?", dashes, *closest);
}

bool parse_bool(std::string_view word) {
  const std::string text = lower_case(word);
  if (text == "true" || text == "yes" || text == "on" || text == "1") return true;
  if (text == "false" || text == "no" || text == "off" || text == "0") return false;
  fail_usage("needs true or false, but got \"{}\"{}", word, did_you_mean(word, {"true", "false"}));
}

template <class T>
T parse_integer(std::string_view word) {
  if (const auto value = number_from<T>(word)) return *value;
  const auto real = number_from<double>(word);
  // Not 1.000, which is a thousand in many countries.
  if (real && *real == std::floor(*real) &&
      (word.find('.') == std::string_view::npos ||
       word.find_first_of("eE") != std::string_view::npos)) {
    if (std::abs(*real) <= 0x1p53 && (std::is_signed_v<T> || *real >= 0))
      return static_cast<T>(*real);
    if (*real < 0 && !std::is_signed_v<T>) fail_usage("must be at least 0, but is {}", word);
    fail_usage("{} is out of range", word);
  }
  fail_usage("needs a whole number, but got \"{}\"", word);
}
template int64_t parse_integer(std::string_view word);
template uint64_t parse_integer(std::string_view word);

template <class T>
T parse_real(std::string_view word) {
  std::string text = lower_case(word);
  if (text.ends_with(".inf")) text.erase(text.size() - 4, 1);
  if (const auto value = number_from<T>(text); value && !std::isnan(*value)) return *value;
  fail_usage("needs a number, but got \"{}\"{}", word,
             word.find(',') == std::string_view::npos ? "" : "; write decimals with a point");
}
template float parse_real(std::string_view word);
template double parse_real(std::string_view word);

std::chrono::duration<double> parse_duration(std::string_view word) {
  std::optional<double> seconds = number_from<double>(word);
  if (!seconds) seconds = seconds_on_clock(word);
  if (!seconds) seconds = seconds_with_units(word);
  if (!seconds || !std::isfinite(*seconds))
    fail_usage("needs a duration such as 90s, 1h30m or DD:HH:MM:SS, but got \"{}\"", word);
  return std::chrono::duration<double>(*seconds);
}

size_t parse_choice(std::string_view word, const Words& choices) {
  auto found = std::ranges::find(choices, word);
  if (found == choices.end()) found = std::ranges::find(choices, lower_case(word), lower_case);
  if (found != choices.end()) return found - choices.begin();
  fail_usage("\"{}\" is not one of {}{}", word, join_names(choices), did_you_mean(word, choices));
}

std::string yaml_real(double value) { return yaml_scalar(value); }

std::string yaml_string(const std::string& text) { return yaml_scalar(text); }

}  // namespace fulgur::detail
