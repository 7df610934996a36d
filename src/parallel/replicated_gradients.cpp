// The part of the replicated strategy that exchanges gradients.
#include <ATen/ops/scalar_tensor.h>
#include <ATen/ops/zeros.h>
#include <torch/optim/lbfgs.h>

#include <algorithm>
#include <optional>
#include <span>
#include <utility>

#include "core/fail.h"
#include "core/scoped_value.h"
#include "core/tensors.h"
#include "parallel/collectives.h"
#include "parallel/replicated.h"

namespace fulgur::detail {

Reducer& ReplicatedStrategy::reducer(size_t optimizer_idx) {
  return reducers_
      .try_emplace(optimizer_idx, group_, model_.device,
                   /*sends_frozen=*/model_.manual_optimization)
      .first->second;
}

void ReplicatedStrategy::backward(const BackwardShare& share, c10::function_ref<void()> pass) {
  if (!share.closes_window) return pass();
  reducer(share.optimizer_idx).overlap(share, pass);
}

WindowStatus ReplicatedStrategy::exchange(const LocalGradients& gradients,
                                          const WindowStatus& own) {
  WindowStatus all = reducer(gradients.optimizer_idx)
                         .reduce(gradients.parameters, gradients.unit, own, gradients.average);
  // Stale options would leave an idle rank with another optimizer state.
  if (some_missed_hooks(all)) broadcast_options(own.idle);
  return all;
}

torch::Tensor ReplicatedStrategy::reduce_gradients(LocalGradients gradients, WindowStatus& status) {
  ManagedOptimizer& optimizer = model_.optimizers[gradients.optimizer_idx];
  // Only an optimizer that searches along the loss is worth waiting for a GPU.
  const bool reads_loss =
      gradients.loss.defined() &&
      (!model_.defers_reads || dynamic_cast<torch::optim::LBFGS*>(&optimizer.optimizer()));
  status.weighted_loss = reads_loss ? gradients.unit.read() * read_number(gradients.loss) : 0;
  // From the second loss on, the status is already the job's; for a loss that is evaluated again,
  // it is empty.
  if (!model_.manual_optimization && gradients.optimizer_idx == 0 &&
      (status.had_batch || status.idle))
    is_idle_ = status.idle;
  status.idle = is_idle_;
  status = exchange(gradients, status);
  if (status.weight.is(0)) return {};
  // No loss has been read where weights stay on the device.
  const bool divides = gradients.average && !status.weight.is_on_device();
  return at::scalar_tensor(status.weighted_loss / (divides ? status.weight.on_host() : 1),
                           at::kDouble);
}

DeviceScalar ReplicatedStrategy::await_turn(const std::optional<ManualCall>& call,
                                            WindowStatus& status, const torch::Tensor& gate,
                                            c10::function_ref<void(size_t)> step) {
  // Each rank votes for its call, and the lowest number wins. A rank that has skipped calls is
  // ahead of the others and must wait, so the ranks that had the last turn go first; and among
  // them, backward passes go before steps.
  const size_t optimizers = std::max<size_t>(model_.optimizers.size(), 1);
  const size_t calls = 2 * optimizers;
  const size_t own = call ? call->optimizer_idx + (call->is_step ? optimizers : 0) : calls;
  const bool has_no_batch = status.idle;
  const WindowStatus::Packed packed = status.pack();
  const auto about_data = std::span(packed).last<WindowStatus::data_fields>();
  while (true) {
    const torch::Tensor votes =
        at::zeros((3 * static_cast<int64_t>(calls)) + std::ssize(about_data), at::kDouble);
    auto* counts = votes.mutable_data_ptr<double>();
    double* weights = counts + (2 * calls);
    if (call) {
      counts[own + (had_last_turn_ ? 0 : calls)] = 1;
      weights[own] = call->weight.on_host();
    }
    std::ranges::copy(about_data, weights + calls);
    group_.all_reduce(votes, Combine::sum);

    WindowStatus::Packed sums = packed;
    std::copy_n(weights + calls, about_data.size(), sums.end() - std::ssize(about_data));
    status = WindowStatus::unpack(sums);

    const double* winner = std::find_if(counts, weights, [](double count) { return count > 0; });
    if (winner == weights) {
      had_last_turn_ = true;
      steps_joined_.clear();
      return 0;
    }
    const size_t turn = static_cast<size_t>(winner - counts) % calls;
    had_last_turn_ = turn == own;
    DeviceScalar total = complete_sum(group_, call && had_last_turn_ ? call->weight : 0,
                                      weights[turn], model_.device);
    if (gate.defined() && turn < optimizers) group_.all_reduce(gate, Combine::max);
    if (had_last_turn_) {
      if (steps_joined_.erase(turn) > 0 && !std::exchange(warned_of_order_, true)) {
        warn(
            "Step::optimizer_step: the ranks make different calls, so optimizer {} steps more "
            "often than in one process; make the same calls on all, and use set_loss_weight(0) "
            "for a batch that must not count",
            turn - optimizers);
      }
      return total;
    }
    if (turn >= optimizers) {
      steps_joined_.insert(turn);
      const ScopedValue joining(is_idle_, has_no_batch);
      step(turn - optimizers);
    }
  }
}

void ReplicatedStrategy::check_manual_closure() const {
  fail("Step::optimizer_step: a closure works on several ranks only under automatic optimization");
}

}  // namespace fulgur::detail
