// The parts of the stages in which a GPU decides whether a batch or a step counts, so that the host
// need not wait for it. The host then runs every stage, and the optimizers get a gate.
#include <ATen/ATen.h>

#include <optional>
#include <utility>
#include <vector>

#include "step/fresh_gradients.h"
#include "step/optimization.h"
#include "step/unscaling.h"

namespace fulgur::detail {

namespace {

torch::Tensor either(const torch::Tensor& earlier, const torch::Tensor& flag) {
  return earlier.defined() ? earlier | flag : flag;
}

}  // namespace

torch::Tensor& Optimization::overflow_flag(size_t optimizer_idx) {
  torch::Tensor& flag = records_[optimizer_idx].overflow_flag;
  if (!flag.defined()) flag = at::zeros_like(guard_.gate());
  return flag;
}

bool Optimization::has_overflowed(size_t optimizer_idx) const {
  const Record& record = records_[optimizer_idx];
  return record.overflowed || is_set(record.overflow_flag);
}

void Optimization::note_overflow(size_t optimizer_idx) {
  if (scales_on_device(optimizer_idx)) {
    overflow_flag(optimizer_idx).fill_(1);
  } else {
    records_[optimizer_idx].overflowed = true;
  }
}

void Optimization::run_on_device(const BackwardPass& pass, BackwardShare share,
                                 DeviceScalar scale) {
  const size_t index = share.optimizer_idx;
  const Parameters parameters = set_of(index).parameters();
  const torch::Tensor& counts = share.counts;
  // Before the strategy adds its hooks, which would pass for the user's.
  std::optional<Unscaling> unscaling;
  if (scales_on_device(index)) {
    const torch::Tensor factor = set_of(index).loss_scale()->factor_on(run_.compute.device);
    unscaling.emplace(pass.loss(), parameters, factor);
    scale = scale * DeviceScalar(factor);
  }
  FreshGradients fresh(unscaling && !counts.defined() ? unscaling->unhooked() : parameters);
  const auto finish = [&](Parameters some) {
    if (unscaling) unscaling->finish(some);
    return fresh.accumulate(some, counts);
  };
  share.finish_early = [&](Parameters some, c10::function_ref<void()> use) {
    const std::vector<torch::Tensor> finished = finish(some);
    use();
    // A pass within this one may reach them again.
    fresh.set_aside(finished);
  };
  run_.strategy->backward(share, [&] {
    pass.run(scale);
    finish(parameters);
  });
  if (!unscaling) return;
  const torch::Tensor overflowed = unscaling->overflowed_on_device();
  overflow_flag(index).masked_fill_(counts.defined() ? overflowed & counts : overflowed, 1);
}

torch::Tensor Optimization::make_gate(size_t optimizer_idx) {
  OptimizerSet& set = set_of(optimizer_idx);
  Record& record = records_[optimizer_idx];
  if (!set.loss_scale()) guard_.accepts(set.parameters());
  const torch::Tensor counts = std::exchange(record.window_counts, {});
  torch::Tensor gate = counts.defined() ? at::where(counts, guard_.gate(), 1) : guard_.gate();
  if (set.loss_scale()) {
    LossScale& scale = *set.loss_scale();
    const torch::Tensor skipped = gate != 0;
    const torch::Tensor overflowed = has_non_finite_gradient(set.parameters(), gate.device()) |
                                     (overflow_flag(optimizer_idx) != 0);
    record.overflow_flag.zero_();
    // -1 for a step that is skipped anyway, 0 for one that is applied, or the scale that
    // overflowed.
    const torch::Tensor outcome =
        (scale.factor_on(gate.device()) * overflowed).masked_fill_(skipped, -1);
    scale.update(overflowed, skipped);
    gate = gate.masked_fill(overflowed, 1);
    overflowed_on_device_ = either(overflowed_on_device_, overflowed);
    run_.metrics.visible().read_later(
        outcome, [overflows = record.overflows, step = run_.progress.global_step.load(),
                  rank = run_.group().rank()](double read) {
          if (read > 0) overflows->add(read, step, rank, [] { return "a parameter"; });
          if (read == 0) overflows->device_has_stepped = true;
        });
  }
  for (const size_t index : set.members()) records_[index].gate = gate;
  if (!guard_.drops_on_device()) return counts.defined() ? gate == 0 : torch::Tensor();
  torch::Tensor is_applied = gate == 0;
  applied_on_device_ = either(applied_on_device_, is_applied);
  return is_applied;
}

torch::Tensor Optimization::take_all_refused_on_device() {
  if (!guard_.drops_on_device()) return {};
  const torch::Tensor refused =
      either(std::exchange(overflowed_on_device_, {}), guard_.gate() != 0);
  const torch::Tensor applied = std::exchange(applied_on_device_, {});
  return applied.defined() ? refused & ~applied : refused;
}

void Optimization::settle() {
  if (!guard_.gates_steps()) return;
  run_.metrics.visible().settle();
  for (size_t i = 0; i < records_.size(); ++i) {
    run_.optimizer(i).settle();
    if (!run_.optimizer(i).shares_loss_of() && scales_on_device(i))
      records_[i].has_stepped = records_[i].overflows->device_has_stepped;
  }
}

}  // namespace fulgur::detail
