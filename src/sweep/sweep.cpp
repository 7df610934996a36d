#include "fulgur/sweep/sweep.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <iterator>
#include <memory>
#include <ranges>
#include <utility>
#include <variant>

#include "callbacks/monitor.h"
#include "callbacks/progress_line.h"
#include "core/fail.h"
#include "core/run_folder.h"
#include "core/text.h"
#include "loggers/yaml.h"
#include "sweep/draws.h"
#include "sweep/running_trial.h"

namespace fulgur {

namespace detail {

namespace {

std::vector<std::string> texts_of_values(const State& values) {
  std::vector<std::string> texts;
  for (const auto& [name, value] : flattened(values))
    texts.push_back(
        printable_line(std::visit([](const auto& one) { return fmt::to_string(one); }, value)));
  return texts;
}

void announce(const RunningTrial& trial, size_t count, const std::string& monitor) {
  std::vector<std::string> values = texts_of_values(trial.values());
  for (size_t i = 0; const std::string& name : trial.values().keys())
    values[i++].insert(0, name + "=");
  inform("Trial {} ({}/{}) {}: {} {}  {}", trial.index(), trial.index() + 1, count,
         name_of(trial.outcome()), monitor, metric_text(trial.score()), fmt::join(values, " "));
}

File lock_sweep(const std::filesystem::path& folder) {
  make_folders(folder);
  File lock(folder, O_RDONLY | O_DIRECTORY);
  if (!lock.try_lock())
    fail("Sweep: another active sweep is using \"{}\"; give this one another name",
         folder.string());
  return lock;
}

}  // namespace

}  // namespace detail

int64_t Trial::index() const { return running_.index(); }
const State& Trial::values() const { return running_.values(); }
Trainer Trial::trainer(TrainerOptions options) { return running_.make_trainer(std::move(options)); }

TrialResult::TrialResult(const detail::RunningTrial& ended)
    : index_(ended.index()),
      values_(ended.values()),
      outcome_(ended.outcome()),
      score_(ended.score()),
      run_dir_(ended.folder()) {}

SweepResult::SweepResult(std::vector<TrialResult> trials, const SweepOptions& options)
    : trials_(std::move(trials)), monitor_(options.monitor) {
  std::ranges::stable_sort(trials_, {}, [&](const TrialResult& trial) {
    const double loss = options.mode == Mode::min ? trial.score() : -trial.score();
    return std::pair(trial.outcome(), std::isnan(loss) ? HUGE_VAL : loss);
  });
}

const TrialResult& SweepResult::best() const {
  if (trials_.empty() || trials_.front().outcome() != TrialOutcome::finished)
    detail::fail("SweepResult::best: none of the {} trials has finished with a score",
                 trials_.size());
  return trials_.front();
}

std::string SweepResult::to_string(size_t most) const {
  if (trials_.empty()) return "No trial has ended.";
  std::vector<std::vector<std::string>> rows{
      {"trial", "outcome", detail::printable_line(monitor_)}};
  for (const std::string& name : trials_.front().values().keys())
    rows[0].push_back(detail::printable_line(name));
  for (const TrialResult& trial : trials_ | std::views::take(std::min(most, trials_.size()))) {
    rows.push_back({std::to_string(trial.index()), std::string(detail::name_of(trial.outcome())),
                    detail::metric_text(trial.score(), 5)});
    std::ranges::move(detail::texts_of_values(trial.values()), std::back_inserter(rows.back()));
  }
  const std::string text = detail::table(rows, 2);
  return most < trials_.size() ? fmt::format("{}\n  and {} more", text, trials_.size() - most)
                               : text;
}

Sweep::Sweep(SweepOptions options) : options_(std::move(options)) {
  if (options_.monitor.empty()) detail::fail("Sweep: needs a monitor, such as \"val_loss\"");
  detail::require_at_least("Sweep", "max_trials", options_.max_trials.value_or(1), 1);
  detail::require_at_least("Sweep", "min_checks", options_.min_checks, 1);
  if (options_.name.empty()) detail::fail("Sweep: needs a name");
  detail::check_run_name("Sweep: name", options_.name);
}

Sweep& Sweep::add(detail::SweepAxis axis) {
  if (std::ranges::count(axes_, axis.name, &detail::SweepAxis::name) > 0)
    detail::fail("Sweep: \"{}\" was added twice", axis.name);
  axes_.push_back(std::move(axis));
  return *this;
}

Sweep& Sweep::choice(std::string name, std::vector<detail::StateValue> values) {
  const auto is_plain = [](const detail::StateValue& value) {
    return !std::holds_alternative<Tree>(value.held) &&
           !std::holds_alternative<std::shared_ptr<const State>>(value.held);
  };
  if (values.empty() || !std::ranges::all_of(values, is_plain))
    detail::fail("Sweep::choice: \"{}\" needs at least one number, bool or text, and nothing else",
                 name);
  return add({.name = std::move(name), .choices = std::move(values)});
}

Sweep& Sweep::uniform(std::string name, double low, double high) {
  if (!(low < high) || !std::isfinite(high - low))
    detail::fail("Sweep: \"{}\" needs finite bounds with low < high, but has {} and {}", name, low,
                 high);
  return add({.name = std::move(name), .low = low, .high = high});
}

Sweep& Sweep::log_uniform(std::string name, double low, double high) {
  if (!(low > 0))
    detail::fail("Sweep::log_uniform: \"{}\" needs bounds above 0, but has {}", name, low);
  uniform(std::move(name), low, high).axes_.back().is_logarithmic = true;
  return *this;
}

Sweep& Sweep::int_uniform(std::string name, int64_t low, int64_t high) {
  const uint64_t count = static_cast<uint64_t>(high) - static_cast<uint64_t>(low) + 1;
  if (low > high || count == 0) {
    detail::fail(
        "Sweep::int_uniform: \"{}\" needs low <= high and fewer than 2^64 values, but has {} and "
        "{}",
        name, low, high);
  }
  return add({.name = std::move(name), .first_integer = low, .num_integers = count});
}

SweepResult Sweep::run(const std::function<void(Trial&)>& train) const {
  const std::vector<State> drawn = detail::draw_trials(axes_, options_);
  const std::filesystem::path folder =
      detail::RunFolder(options_.default_root_dir, options_.name).parent();
  const detail::File lock = detail::lock_sweep(folder);
  detail::RunningTrial::Earlier ended;
  std::vector<TrialResult> results;
  size_t resumed = 0;
  for (const State& values : drawn) {
    const auto trial =
        std::make_shared<detail::RunningTrial>(options_, std::ssize(ended), values, ended);
    if (trial->load()) {
      ++resumed;
    } else {
      if (resumed > 0)
        detail::inform("Resuming the sweep after {} trials", std::exchange(resumed, 0));
      if (!trial->train(train)) break;
      detail::announce(*trial, drawn.size(), options_.monitor);
    }
    results.emplace_back(*ended.emplace_back(trial));
  }
  SweepResult result(std::move(results), options_);
  detail::inform("{}\nTo compare the curves: fulgur report {}", result.to_string(),
                 folder.string());
  return result;
}

}  // namespace fulgur
