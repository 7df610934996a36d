#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "fulgur/core/mode.h"
#include "fulgur/core/options.h"
#include "fulgur/core/state.h"
#include "fulgur/trainer/trainer.h"

namespace fulgur {

namespace detail {

class RunningTrial;

/// The values of one hyperparameter: a list of choices, or a range of integers or real numbers.
struct SweepAxis {
  std::string name;
  std::vector<StateValue> choices{};
  int64_t first_integer = 0;
  uint64_t num_integers = 0;
  double low = 0;
  double high = 0;
  bool is_logarithmic = false;
};

}  // namespace detail

struct SweepOptions {
  FULGUR_OPTIONS;
  std::filesystem::path default_root_dir = ".";
  /// The number of trials for a random search. If unset, every combination of the choices is tried.
  std::optional<int64_t> max_trials{};
  /// For pruning, a trial is compared with earlier trials after this many values of the monitored
  /// metric, then after twice as many, and so on.
  int64_t min_checks = 2;
  Mode mode = Mode::min;
  std::string monitor{};  ///< The metric that scores a trial.
  /// The sweep's folder in fulgur_logs. An existing sweep with this name is resumed.
  std::string name = "sweep";
  bool prune = true;  ///< Stops a trial early if it is worse than the median of the earlier trials.
  /// Seeds the random search, and is passed to seed_everything before each trial.
  uint64_t seed = 0;
};

/// One set of hyperparameter values, passed to the training function of Sweep::run.
class Trial {
 public:
  explicit Trial(detail::RunningTrial& running) : running_(running) {}

  int64_t index() const;
  const State& values() const;
  template <class T>
  T get(std::string_view name) const {
    return values().get<T>(name);
  }
  /// Creates a Trainer whose `fit` scores this trial, and resumes it if the process was killed. If
  /// a trial uses several Trainers, as in cross-validation, its score is the mean of theirs.
  Trainer trainer(TrainerOptions options = {});

 private:
  detail::RunningTrial& running_;
};

enum class TrialOutcome {
  finished,
  pruned,
  diverged,  ///< The loss or a gradient was not finite, or no score was finite.
};

class TrialResult {
 public:
  explicit TrialResult(const detail::RunningTrial& ended);

  int64_t index() const { return index_; }
  const State& values() const { return values_; }
  TrialOutcome outcome() const { return outcome_; }
  /// The best value of the monitored metric; NaN if there was none.
  double score() const { return score_; }
  /// The folder that holds the run of the trial's first fit. Pass it as ckpt_path to load its best
  /// checkpoint.
  const std::filesystem::path& run_dir() const { return run_dir_; }

 private:
  int64_t index_;
  State values_;
  TrialOutcome outcome_;
  double score_;
  std::filesystem::path run_dir_;
};

class SweepResult {
 public:
  /// The finished trials, then the pruned and the diverged ones. Each group is sorted best first.
  const std::vector<TrialResult>& trials() const { return trials_; }
  /// Throws if no trial finished.
  const TrialResult& best() const;
  /// A table of the first `most` trials.
  std::string to_string(size_t most = 10) const;

 private:
  friend class Sweep;
  SweepResult(std::vector<TrialResult> trials, const SweepOptions& options);

  std::vector<TrialResult> trials_;
  std::string monitor_;
};

/// A hyperparameter search. It runs its trials one after another in this process.
class Sweep {
 public:
  explicit Sweep(SweepOptions options);

  /// Adds a hyperparameter whose values are numbers, bools or strings:
  /// `choice("activation", {"relu", "gelu"})`.
  Sweep& choice(std::string name, std::vector<detail::StateValue> values);
  Sweep& uniform(std::string name, double low, double high);
  Sweep& log_uniform(std::string name, double low, double high);
  /// Adds the integers from `low` to `high`, both included. A grid search tries each of them.
  Sweep& int_uniform(std::string name, int64_t low, int64_t high);

  /// Calls `train` for each trial that has not ended yet. `train` must call `fit` on
  /// `trial.trainer()`.
  SweepResult run(const std::function<void(Trial&)>& train) const;

 private:
  Sweep& add(detail::SweepAxis axis);

  SweepOptions options_;
  std::vector<detail::SweepAxis> axes_;
};

}  // namespace fulgur
