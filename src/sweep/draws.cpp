#include "sweep/draws.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <ranges>
#include <set>
#include <string>

#include "core/fail.h"
#include "core/random.h"

namespace fulgur::detail {

namespace {

constexpr int64_t most_trials = 100'000;

/// Choices and integers can be counted; a range of real numbers gives 0.
uint64_t num_values(const SweepAxis& axis) { return axis.choices.size() + axis.num_integers; }

bool is_range(const SweepAxis& axis) { return num_values(axis) == 0; }

StateValue value_at(const SweepAxis& axis, uint64_t index) {
  if (!axis.choices.empty()) return axis.choices[index];
  return static_cast<int64_t>(static_cast<uint64_t>(axis.first_integer) + index);
}

/// Anything above the limit counts as one more than that.
int64_t count_combinations(std::span<const SweepAxis> axes) {
  constexpr uint64_t too_many = most_trials + 1;
  uint64_t count = 1;
  for (const SweepAxis& axis : axes)
    count = std::min(count * (is_range(axis) ? too_many : std::min(num_values(axis), too_many)),
                     too_many);
  return static_cast<int64_t>(count);
}

/// The last axis changes fastest, as in nested loops.
State grid_point(std::span<const SweepAxis> axes, size_t index) {
  State values;
  for (const SweepAxis& axis : axes | std::views::reverse) {
    values.set(axis.name, value_at(axis, index % num_values(axis)));
    index /= num_values(axis);
  }
  return values;
}

/// To six digits, so that a table shows all of it, and the C library's rounding does not show.
double draw_real(const SweepAxis& axis, double unit) {
  const double value = axis.is_logarithmic
                           ? std::exp(std::lerp(std::log(axis.low), std::log(axis.high), unit))
                           : std::lerp(axis.low, axis.high, unit);
  const std::string digits = fmt::format("{:.6g}", value);
  double rounded = value;
  std::from_chars(digits.data(), digits.data() + digits.size(), rounded);
  return std::clamp(rounded, axis.low, axis.high);
}

}  // namespace

std::vector<State> draw_trials(std::span<const SweepAxis> axes, const SweepOptions& options) {
  if (axes.empty())
    fail(
        "Sweep::run: there are no hyperparameters to search; call choice, uniform, log_uniform or "
        "int_uniform");
  const auto range = std::ranges::find_if(axes, is_range);
  if (range != axes.end() && !options.max_trials)
    fail("Sweep::run: \"{}\" is a range, which a grid cannot cover; set max_trials", range->name);
  const int64_t count = std::min(count_combinations(axes), options.max_trials.value_or(INT64_MAX));
  if (count > most_trials)
    fail("Sweep::run: there are more than {} trials; lower max_trials", most_trials);

  std::vector<State> trials;
  std::set<std::vector<uint64_t>> seen;
  PortableRandom random(options.seed);
  while (std::ssize(trials) < count) {
    if (!options.max_trials) {
      trials.push_back(grid_point(axes, trials.size()));
      continue;
    }
    State values;
    std::vector<uint64_t> picks;
    for (const SweepAxis& axis : axes) {
      values.set(axis.name,
                 is_range(axis)
                     ? StateValue(draw_real(axis, random.unit()))
                     : value_at(axis, picks.emplace_back(random.below(num_values(axis)))));
    }
    if (range != axes.end() || seen.insert(picks).second) trials.push_back(values);
  }
  return trials;
}

}  // namespace fulgur::detail
