#pragma once

#include <torch/optim/optimizer.h>

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "optim/run_length.h"

namespace fulgur::detail {

/// Keeps one optimizer's place in the run, and sets its learning rates by its schedule, if it has
/// one.
class Scheduler {
 public:
  /// `measure_run` is called only for a schedule that spans the run.
  Scheduler(torch::optim::Optimizer& optimizer, std::shared_ptr<Schedule> schedule,
            const std::function<RunLength()>& measure_run);

  /// The rate that the group had before a schedule changed it.
  double base_rate(size_t group) const;
  bool sets_momentum() const { return sets_momentum_; }
  bool advances_in_steps() const { return schedule_ && schedule_->interval() == Interval::step; }
  /// The groups keep their base rates.
  void replace(std::shared_ptr<Schedule> schedule, const RunLength& run);

  /// The user has been told this length, and is warned if the data turns out to have another.
  void expect(const RunLength& told) { told_ = told; }

  void begin_pass(const PassStart& start);
  /// An epoch is over, or a step with its one update.
  void advance(Interval interval);
  /// Under manual optimization a step has any number of updates, so the two are counted apart.
  void count_update();
  void count_step();
  /// Those before a resume included.
  int64_t updates() const { return updates_; }

  /// The logged name that the schedule watches, if any, and a new value of it.
  std::string monitor() const { return schedule_ ? schedule_->monitor() : ""; }
  void observe(double value);

  /// Sets the rates, also of groups that are new.
  void apply();
  /// Before an update: says, once each, what keeps the rates from being the ones that were meant.
  void warn_of_misuse();
  /// Whether the run has had steps but no update, and the rate would be another with one in each.
  bool misses_updates() const;

  void save(State& state) const;
  /// Returns what could not be restored, or an empty text.
  std::string load(const State& state);

 private:
  /// What a count in the run's length is computed from.
  struct Place {
    int64_t epochs = 0;
    int64_t steps = 0;
    int64_t epoch_began_at = 0;
    std::optional<int64_t> steps_in_this_epoch{};

    /// All but the epochs, which the run's own place stores elsewhere.
    State saved() const;
    static Place loaded(const State& saved, int64_t epochs, int64_t fallback_steps);
  };

  struct Group {
    double base_rate = 0;
    std::optional<int64_t> added_at{};
    /// A resume may change the run's length, and with it the count at which the group came.
    std::optional<Place> added_place{};
    std::optional<double> applied{};
  };

  /// Before the count changes, so that they are dated to when they came.
  void adopt_new_groups();
  int64_t count() const;
  int64_t count_in_run(const Place& at) const;

  torch::optim::Optimizer* optimizer_;
  std::shared_ptr<Schedule> schedule_;
  std::vector<Group> groups_;
  /// For a schedule that spans the run. It has the first epoch's steps, which fix its unit.
  std::optional<RunLength> run_;
  std::optional<RunLength> told_;

  Place place_;
  int64_t updates_ = 0;

  bool sets_momentum_ = false;
  bool rate_was_set_by_hand_ = false;
  bool warned_of_rate_ = false;
  bool warned_of_end_ = false;
};

}  // namespace fulgur::detail
