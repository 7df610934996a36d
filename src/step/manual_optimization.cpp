#include "step/manual_optimization.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "optim/writable_gradient.h"
#include "step/autocast.h"
#include "step/forward.h"
#include "step/graph_nodes.h"

namespace fulgur::detail {

ManualOptimization::ManualOptimization(Run& run, Optimization& optimization)
    : run_(run),
      optimization_(optimization),
      averages_(run.module.module_options().loss_reduction == LossReduction::mean),
      shares_(optimization.sets()),
      unstepped_weights_(std::max<size_t>(run.optimizers.size(), 1), 0) {}

double ManualOptimization::unit_of_batch(int64_t size) const {
  return averages_ ? static_cast<double>(std::max<int64_t>(size, 1)) : 1;
}

void ManualOptimization::begin_batch(int64_t size) {
  if (averages_) shares_.begin_batch(share_of({.weight = unit_of_batch(size)}).read());
}

bool ManualOptimization::device_can_mask(const torch::Tensor& loss,
                                         const BackwardOptions& options) const {
  // No gate stops an optimizer's own step(), which the user may call in place of optimizer_step,
  // and no mask covers the tensors of optimizers that were not added.
  const size_t index = options.optimizer.value_or(0);
  return optimization_.has_gate(index) &&
         (options.optimizer || reaches_only(loss, optimization_.set_of(index).parameters()));
}

torch::Tensor ManualOptimization::verdict_for(const torch::Tensor& loss,
                                              const BackwardOptions& options) const {
  FiniteGuard& guard = optimization_.guard();
  if (!guard.drops_on_device() && optimization_.has_gate(options.optimizer.value_or(0))) return {};
  // The gate opens again with the next batch, which may step with these gradients.
  if (guard.drops_on_device() && device_can_mask(loss, options)) return guard.gate() == 0;
  guard.decide_on_host();
  return {};
}

void ManualOptimization::backward(const BatchInfo& batch, const torch::Tensor& loss,
                                  const BackwardOptions& options,
                                  const DeviceScalar& given_weight) {
  const size_t index = options.optimizer.value_or(0);
  std::optional<Parameters> only;
  if (options.optimizer) only = optimization_.set_of(index, "backward").parameters();
  DeviceScalar weight = given_weight;
  // Only the weight can tell whether a loss without a gradient is a fault.
  if (weight.is_on_device() && !(is_loss(loss) && device_can_mask(loss, options)))
    weight = weight.read();
  batch_weight_ = batch_weight_ + weight;
  // The model checks may have no other batch to judge by, but the mean of nothing is no fault.
  const bool runs = !weight.is(0) || (optimization_.probe() && loss.defined() && is_finite(loss));
  if (runs) check_loss("Step::backward", loss);
  const WorkClock::Scope in_hooks(run_.clock, Phase::hooks);
  const Autocast in_full_precision(run_.compute, false);
  const bool is_guarded = runs && !optimization_.probe();
  torch::Tensor counts = weight.counts();
  // Before the ranks vote, so that a bad loss on one drops the batch on all.
  if (is_guarded) optimization_.guard().accepts(loss, counts);
  const DeviceScalar share = share_of({.optimizer_idx = index, .weight = weight});
  if (!runs) return;
  unstepped_weights_[index] = unstepped_weights_[index] + weight;
  if (const torch::Tensor verdict = is_guarded ? verdict_for(loss, options) : torch::Tensor();
      verdict.defined()) {
    counts = counts.defined() ? counts & verdict : verdict;
  }
  const DeviceScalar scale = shares_.backward_scale(index, share);
  optimization_.backward(batch, loss, index,
                         {.scale = scale,
                          .only = only,
                          .retain_graph = options.retain_graph,
                          .unit = ratio(share, scale),
                          .counts = counts});
  // Ever more rarely, since it takes a pass over the gradients and waits for a GPU.
  if (std::has_single_bit(static_cast<uint64_t>(run_.progress.global_step + 1)))
    shares_.note_norm(index);
}

void ManualOptimization::optimizer_step(size_t index, const ManagedOptimizer::Closure& closure,
                                        const DeviceScalar& weight) {
  OptimizerSet& set = optimization_.set_of(index);
  if (closure) run_.strategy->check_manual_closure();
  const torch::Tensor loss = closure ? closure() : torch::Tensor();
  if (optimization_.probe()) return optimization_.probe_update(index);
  const Autocast in_full_precision(run_.compute, false);
  shares_.warn_if_clipped(index);
  const bool counts = std::ranges::any_of(set.parameters(), has_gradient);
  update(index, share_of({.optimizer_idx = index, .is_step = true, .weight = counts ? weight : 0}),
         loss, closure);
}

DeviceScalar ManualOptimization::close_window(WindowStatus& status) {
  await_turn(std::nullopt, status);
  shares_.end_batch();
  for (size_t i = 0; status.had_batch && i < run_.optimizers.size(); ++i)
    run_.optimizer(i).scheduler().count_step();
  std::ranges::fill(unstepped_weights_, 0);
  return std::exchange(batch_weight_, 0);
}

DeviceScalar ManualOptimization::await_turn(const std::optional<ManualCall>& call,
                                            WindowStatus& status) {
  FiniteGuard& guard = optimization_.guard();
  status.dropped = guard.dropped();
  DeviceScalar total = run_.strategy->await_turn(
      call, status, guard.drops_on_device() ? guard.gate() : torch::Tensor(),
      [&](size_t index) { update(index, std::nullopt); });
  if (status.dropped) guard.drop();
  return total;
}

DeviceScalar ManualOptimization::share_of(ManualCall call) {
  // Summed losses are not weighted. They get the batch's share, which stays 1.
  if (!averages_) call.weight = 0;
  WindowStatus unused;
  return shares_.share_in(call.weight, await_turn(call, unused));
}

DeviceScalar ManualOptimization::take_weight(size_t index) {
  const Parameters parameters = optimization_.set_of(index).parameters();
  const DeviceScalar weight = std::exchange(unstepped_weights_[index], 0);
  if (!weight.is_on_device()) return std::ranges::any_of(parameters, has_gradient) ? 1 : 0;
  // A pass of no weight has left zeros, but there may be gradients from elsewhere too. A NaN
  // counts, or the step would be taken for an empty one, which does not lower the loss scale.
  const torch::Device device = run_.compute.device;
  return weight + DeviceScalar(largest_gradient(parameters, device).on(device) != 0);
}

void ManualOptimization::update(size_t index, const std::optional<DeviceScalar>& share,
                                const torch::Tensor& loss,
                                const ManagedOptimizer::Closure& closure) {
  const WorkClock::Scope optimizing(run_.clock, Phase::optimizer);
  WindowStatus status{.weight = take_weight(index)};
  optimization_.reduce_gradients(
      {.optimizer_idx = index, .unit = shares_.take(index, share), .average = false}, status);

  if (optimization_.prepare_gradients(index)) {
    if (closure) {
      optimization_.step(index, loss, [&] {
        const Autocast as_in_the_step(run_.compute, true);
        return closure();
      });
    } else {
      optimization_.step(index);
    }
  }
  optimization_.zero_grad(index);
  for (const size_t member : optimization_.set_of(index).members())
    run_.optimizer(member).scheduler().count_update();
}

}  // namespace fulgur::detail
