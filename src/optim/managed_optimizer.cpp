#include "optim/managed_optimizer.h"

#include <cmath>

#include "core/fail.h"

namespace fulgur::detail {

std::vector<ManagedOptimizer> ManagedOptimizer::make_all(
    const std::function<void(Optimizers&)>& configure, std::function<int64_t()> estimate_steps,
    const OptimizerDefaults& defaults) {
  Optimizers optimizers(std::move(estimate_steps));
  configure(optimizers);
  std::vector<ManagedOptimizer> managed;
  managed.reserve(optimizers.entries_.size());
  for (const auto& entry : optimizers.entries_) managed.push_back({entry, defaults});
  return managed;
}

ManagedOptimizer::ManagedOptimizer(const Optimizers::Entry& entry,
                                   const OptimizerDefaults& defaults)
    : optimizer_(entry.optimizer_),
      schedule_(entry.schedule_),
      clipping_(entry.clipping_.value_or(defaults.clipping)) {
  if (defaults.fused) fused_.emplace();
  apply_schedule();
}

Parameters ManagedOptimizer::parameters() {
  const auto& groups = optimizer_->param_groups();
  if (groups.size() == 1) return groups.front().params();
  size_t count = 0;
  for (const auto& group : groups) {
    for (const torch::Tensor& parameter : group.params()) {
      if (count == all_parameters_.size()) all_parameters_.emplace_back();
      if (!all_parameters_[count].is_same(parameter)) all_parameters_[count] = parameter;
      ++count;
    }
  }
  all_parameters_.resize(count);
  return all_parameters_;
}

void ManagedOptimizer::zero_grad() {
  for (const torch::Tensor& parameter : parameters()) parameter.mutable_grad().reset();
}

void ManagedOptimizer::clip() { clip_gradients(parameters(), clipping_); }

void ManagedOptimizer::step(const Closure& closure) {
  apply_schedule();
  if (!fused_ || !fused_->try_step(*optimizer_)) optimizer_->step(closure);
}

void ManagedOptimizer::advance(Interval interval) {
  if (!schedule_ || schedule_->interval() != interval) return;
  ++schedule_count_;
  apply_schedule();
}

void ManagedOptimizer::apply_schedule() {
  if (!schedule_) return;
  auto& groups = optimizer_->param_groups();
  for (size_t i = 0; i < groups.size(); ++i) {
    if (i == base_rates_.size()) base_rates_.push_back(groups[i].options().get_lr());
    const double rate =
        schedule_->learning_rate({.base_lr = base_rates_[i], .count = schedule_count_, .group = i});
    if (!std::isfinite(rate) || rate < 0) {
      fail("Schedule: the learning rate at count {} is {}; it must be finite and not negative",
           schedule_count_, rate);
    }
    groups[i].options().set_lr(rate);
  }
}

}  // namespace fulgur::detail
