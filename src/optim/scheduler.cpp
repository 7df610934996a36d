#include "optim/scheduler.h"

#include <fmt/format.h>
#include <torch/optim.h>

#include <algorithm>
#include <cmath>
#include <string_view>
#include <utility>

#include "core/fail.h"
#include "core/state_tensors.h"
#include "core/text.h"
#include "optim/named_values.h"
#include "optim/schedule_length.h"

namespace fulgur::detail {

namespace {

void set_momentum(torch::optim::OptimizerOptions& options, double momentum) {
  if (auto* adam = dynamic_cast<torch::optim::AdamOptions*>(&options)) {
    std::get<0>(adam->betas()) = momentum;
  } else if (auto* adamw = dynamic_cast<torch::optim::AdamWOptions*>(&options)) {
    std::get<0>(adamw->betas()) = momentum;
  } else if (auto* sgd = dynamic_cast<torch::optim::SGDOptions*>(&options)) {
    sgd->momentum(momentum);
  } else if (auto* rmsprop = dynamic_cast<torch::optim::RMSpropOptions*>(&options)) {
    rmsprop->momentum(momentum);
  } else if (auto* named = dynamic_cast<NamedOptions*>(&options)) {
    const char* name = named->values.contains("momentum") ? "momentum" : "beta1";
    if (!named->values.contains(name)) {
      fail(
          "Schedule: it sets a momentum, but the optimizer has no option \"momentum\" or "
          "\"beta1\"; set cycle_momentum = false");
    }
    named->values.set(name, momentum);
  } else {
    fail("Schedule: it sets a momentum, but {} has none; set cycle_momentum = false",
         type_name(typeid(options)));
  }
}

/// `done` of `total`, as a count out of `length`.
int64_t rescale(double done, double total, int64_t length) {
  return total > 0 ? static_cast<int64_t>(done * static_cast<double>(length) / total) : 0;
}

std::string type_of(const Schedule* schedule) {
  return schedule ? type_name(typeid(*schedule)) : "none";
}

std::optional<int64_t> saved_count(const State& from, std::string_view name) {
  return from.contains(name) ? std::optional(from.get<int64_t>(name)) : std::nullopt;
}

}  // namespace

State Scheduler::Place::saved() const {
  State state{{"steps", steps}, {"epoch_began_at", epoch_began_at}};
  if (steps_in_this_epoch) state.set("steps_in_this_epoch", *steps_in_this_epoch);
  return state;
}

Scheduler::Place Scheduler::Place::loaded(const State& saved, int64_t epochs,
                                          int64_t fallback_steps) {
  // Where the file has no place, the fallback serves until the next pass begins.
  const int64_t steps = saved_count(saved, "steps").value_or(fallback_steps);
  return {epochs, steps, saved_count(saved, "epoch_began_at").value_or(steps),
          saved_count(saved, "steps_in_this_epoch")};
}

Scheduler::Scheduler(torch::optim::Optimizer& optimizer, std::shared_ptr<Schedule> schedule,
                     const std::function<RunLength()>& measure_run)
    : optimizer_(&optimizer) {
  const bool spans_run = schedule && schedule->needs_run_length();
  replace(std::move(schedule), spans_run ? measure_run() : RunLength());
}

void Scheduler::replace(std::shared_ptr<Schedule> schedule, const RunLength& run) {
  schedule_ = std::move(schedule);
  run_ = schedule_ && schedule_->needs_run_length() ? std::optional(run) : std::nullopt;
  apply();
}

double Scheduler::base_rate(size_t group) const {
  return group < groups_.size() ? groups_[group].base_rate
                                : optimizer_->param_groups()[group].options().get_lr();
}

void Scheduler::begin_pass(const PassStart& start) {
  adopt_new_groups();
  place_.steps = start.step;
  place_.epoch_began_at = start.step - start.step_in_epoch;
  place_.steps_in_this_epoch = start.steps_per_epoch;
  // Only now have the hooks supplied the data.
  if (run_ && start.step == 0) run_->steps_per_epoch = start.steps_per_epoch;
  apply();
}

void Scheduler::advance(Interval interval) {
  adopt_new_groups();
  if (interval == Interval::epoch) {
    ++place_.epochs;
    place_.epoch_began_at = place_.steps;
  } else {
    ++updates_;
    ++place_.steps;
  }
  apply();
}

void Scheduler::count_update() {
  adopt_new_groups();
  ++updates_;
  apply();
}

void Scheduler::count_step() {
  adopt_new_groups();
  ++place_.steps;
  apply();
}

void Scheduler::observe(double value) {
  adopt_new_groups();
  schedule_->observe(value);
  apply();
}

void Scheduler::adopt_new_groups() {
  if (groups_.size() < optimizer_->param_groups().size()) apply();
}

// The run ends at the first of its limits, so the share that is done is the larger of their shares.
// That holds however the epochs' sizes change, where a count of steps would miss the run's end.
int64_t Scheduler::count_in_run(const Place& at) const {
  const int64_t length = run_->in(schedule_->interval());
  const bool by_step = schedule_->interval() == Interval::step;
  int64_t place = 0;
  if (run_->max_steps) {
    const int64_t steps = by_step ? at.steps : at.epoch_began_at;
    place = length == *run_->max_steps ? steps
                                       : rescale(static_cast<double>(steps),
                                                 static_cast<double>(*run_->max_steps), length);
  }
  if (!run_->max_epochs) return place;
  const int64_t size = by_step ? at.steps_in_this_epoch.value_or(0) : 0;
  const auto parts = static_cast<double>(std::max<int64_t>(size, 1));
  const double done = (static_cast<double>(at.epochs) * parts) +
                      static_cast<double>(std::min(at.steps - at.epoch_began_at, size));
  return std::max(place, rescale(done, static_cast<double>(*run_->max_epochs) * parts, length));
}

int64_t Scheduler::count() const {
  if (run_) return count_in_run(place_);
  return schedule_->interval() == Interval::epoch ? place_.epochs : updates_;
}

void Scheduler::apply() {
  if (!schedule_) return;
  const Interval interval = schedule_->interval();
  SchedulePoint point{.count = count(), .epochs = place_.epochs, .steps = updates_};
  (interval == Interval::epoch ? point.epochs : point.steps) = point.count;
  if (run_) point.run_length = run_->in(interval);

  for (auto& of_optimizer : optimizer_->param_groups()) {
    torch::optim::OptimizerOptions& options = of_optimizer.options();
    if (point.group == groups_.size()) {
      groups_.push_back({.base_rate = options.get_lr()});
      if (place_.steps > 0 || updates_ > 0) {
        groups_.back().added_at = point.count;
        groups_.back().added_place = place_;
      }
    }
    Group& group = groups_[point.group];
    if (group.applied && *group.applied != options.get_lr()) rate_was_set_by_hand_ = true;
    if (run_ && group.added_place) group.added_at = count_in_run(*group.added_place);
    point.added_at = group.added_at;
    point.base_lr = group.base_rate;
    const double rate = schedule_->learning_rate(point);
    if (!std::isfinite(rate) || rate < 0) {
      fail("Schedule: the learning rate at count {} is {}; it must be finite and not negative",
           point.count, rate);
    }
    options.set_lr(rate);
    // A user's options may keep it in less precision.
    group.applied = options.get_lr();
    if (const auto momentum = schedule_->momentum(point)) {
      set_momentum(options, *momentum);
      sets_momentum_ = true;
    }
    ++point.group;
  }
}

void Scheduler::warn_of_misuse() {
  if (told_ && place_.steps_in_this_epoch && told_->steps_per_epoch != place_.steps_in_this_epoch) {
    RunLength now = *told_;
    now.steps_per_epoch = place_.steps_in_this_epoch;
    if (now.in(Interval::step) != told_->in(Interval::step)) {
      warn(
          "estimated_stepping_batches: it gave {}, for {} steps an epoch, but this epoch has {}; "
          "a schedule whose length is left unset follows the data",
          told_->in(Interval::step), told_->steps_per_epoch.value_or(0),
          *place_.steps_in_this_epoch);
      told_.reset();
    }
  }
  if (!schedule_) return;
  apply();
  const auto is_zero = [](const Group& group) {
    return group.base_rate == 0 && group.applied == 0;
  };
  if (rate_was_set_by_hand_ && !std::exchange(warned_of_rate_, true)) {
    warn(
        "Schedule: a learning rate was set by hand, but {} owns it and has overwritten it; remove "
        "the schedule, or make the change in the schedule",
        type_of(schedule_.get()));
  } else if (updates_ == 1 && std::ranges::all_of(groups_, is_zero) &&
             !std::exchange(warned_of_rate_, true)) {
    warn(
        "Schedule: the optimizer's base learning rate is 0, so {} keeps it there; an optimizer "
        "that is reused from an earlier fit has that fit's last learning rate",
        type_of(schedule_.get()));
  }
  if (warned_of_end_) return;
  if (const auto end = ScheduleEnd::of(*schedule_); end && count() > end->last_count) {
    warned_of_end_ = true;
    warn("{}: the run has gone past {}, so {}; leave it unset to span the whole run", end->owner,
         end->option, end->consequence);
  }
}

bool Scheduler::misses_updates() const {
  if (!schedule_ || updates_ > 0 || place_.steps == 0) return false;
  const bool by_step = schedule_->interval() == Interval::step;
  if (run_ && by_step) return false;
  const auto rate_after = [&](int64_t updates) {
    SchedulePoint point{.base_lr = base_rate(0), .count = by_step ? updates : 0, .steps = updates};
    if (run_) point.run_length = run_->in(Interval::epoch);
    return schedule_->learning_rate(point);
  };
  return rate_after(0) != rate_after(place_.steps);
}

void Scheduler::save(State& state) const {
  state.set("epochs", place_.epochs);
  state.set("steps", updates_);
  if (!schedule_) return;
  std::vector<Tree> base_rates;
  State added_at;
  State added_places;
  for (const Group& group : groups_) {
    if (group.added_at) added_at.set(std::to_string(base_rates.size()), *group.added_at);
    if (group.added_place) {
      State added = group.added_place->saved();
      added.set("epochs", group.added_place->epochs);
      added.set("steps_in_this_epoch", group.added_place->steps_in_this_epoch.value_or(0));
      added_places.set(std::to_string(base_rates.size()), added);
    }
    base_rates.emplace_back(group.base_rate);
  }
  State place = place_.saved();
  if (run_ && run_->steps_per_epoch) place.set("steps_in_first_epoch", *run_->steps_per_epoch);
  state.set("schedule", State{{"type", type_of(schedule_.get())},
                              {"base_rates", list(std::move(base_rates))},
                              {"added_at", added_at},
                              {"added_places", added_places},
                              {"place", place},
                              {"own", state_of(*schedule_)}});
}

std::string Scheduler::load(const State& state) {
  const auto section = [](const State& from, std::string_view name) {
    return from.contains(name) ? from.get<State>(name) : State();
  };
  const State saved = section(state, "schedule");
  const State place = section(saved, "place");
  updates_ = state.get<int64_t>("steps");
  place_ = Place::loaded(place, state.get<int64_t>("epochs"), updates_);
  if (const auto first = saved_count(place, "steps_in_first_epoch"); first > 0 && run_)
    run_->steps_per_epoch = first;

  std::string loss;
  const std::string saved_type = saved.empty() ? "none" : saved.get<std::string>("type");
  if (saved_type != type_of(schedule_.get())) {
    loss = fmt::format("has the schedule {} in place of {}", type_of(schedule_.get()), saved_type);
  } else if (schedule_) {
    const auto rates = saved.get<Tree>("base_rates");
    groups_.resize(std::max(groups_.size(), rates.num_children()));
    for (size_t i = 0; i < rates.num_children(); ++i) {
      groups_[i] = {.base_rate = rates[i].number(),
                    .added_at = saved_count(section(saved, "added_at"), std::to_string(i))};
      if (const State at = section(section(saved, "added_places"), std::to_string(i));
          !at.empty()) {
        groups_[i].added_place = Place::loaded(at, at.get<int64_t>("epochs"), 0);
      }
    }
    if (!saved.get<State>("own").empty()) schedule_->load_state(saved.get<State>("own"));
  }
  for (Group& group : groups_) group.applied.reset();
  apply();
  return loss;
}

}  // namespace fulgur::detail
