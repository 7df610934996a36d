#include "loop/optimization.h"

#include <ATen/ops/full_like.h>

#include "core/fail.h"
#include "core/scoped_value.h"
#include "loop/notify.h"

namespace fulgur::detail {

Optimization::Optimization(Run& run, NonFinite policy)
    : run_(run),
      guard_(run, policy),
      reducers_(run.optimizers.size(),
                Reducer(*run.group,
                        /*sends_frozen=*/!run.module.module_options().automatic_optimization)) {}

void Optimization::backward(const BatchInfo& batch, const torch::Tensor& loss, size_t optimizer_idx,
                            const BackwardPlan& plan) {
  if (!guard_.accepts(loss)) return;
  std::optional<std::vector<torch::Tensor>> inputs;
  if (plan.only) {
    std::ranges::copy_if(*plan.only, std::back_inserter(inputs.emplace()),
                         &torch::Tensor::requires_grad);
    if (inputs->empty())
      fail("Step::backward: all parameters of optimizer {} are frozen", optimizer_idx);
  }
  double scale = plan.scale;
  if (!run_.optimizers.empty() && run_.optimizer(optimizer_idx).loss_scale())
    scale *= run_.optimizer(optimizer_idx).loss_scale()->factor;
  const auto pass = [&] {
    loss.backward(scale == 1 ? torch::Tensor() : at::full_like(loss, scale), plan.retain_graph,
                  /*create_graph=*/false,
                  inputs ? std::optional<at::TensorList>(*inputs) : std::nullopt);
  };

  notify(run_, &Hooks::on_before_backward, {run_, batch, loss, optimizer_idx});
  {
    const WorkClock::Scope stepping(run_.clock, Phase::step);
    if (plan.send_factor && run_.group->is_shared()) {
      reducers_[optimizer_idx].overlap(run_.optimizer(optimizer_idx).parameters(),
                                       *plan.send_factor, pass);
    } else {
      pass();
    }
  }
  notify(run_, &Hooks::on_after_backward, {run_, batch, loss, optimizer_idx});
}

Tally Optimization::share_gradients(size_t optimizer_idx, double factor, Tally own, bool average) {
  own.dropped = guard_.dropped() ? 1 : 0;
  const Tally all = reducers_[optimizer_idx].reduce(run_.optimizer(optimizer_idx).parameters(),
                                                    factor, own, average);
  if (all.dropped > 0) guard_.drop();
  return all;
}

bool Optimization::prepare_gradients(size_t optimizer_idx) {
  ManagedOptimizer& optimizer = run_.optimizer(optimizer_idx);
  if (auto& scale = optimizer.loss_scale(); scale && !guard_.dropped()) {
    divide_gradients(optimizer.parameters(), scale->factor);
    const bool overflowed = find_non_finite_gradient(optimizer.parameters()) != nullptr;
    scale->update(overflowed);
    if (overflowed) return false;
  } else if (!guard_.accepts(optimizer.parameters())) {
    return false;
  }
  {
    const WorkClock::Scope in_hooks(run_.clock, Phase::hooks);
    notify(run_, &Hooks::on_before_optimizer_step, {run_, optimizer_idx});
  }
  optimizer.clip();
  return true;
}

void Optimization::zero_grad(size_t optimizer_idx) {
  notify(run_, &Hooks::on_before_zero_grad, {run_, optimizer_idx});
  run_.optimizer(optimizer_idx).zero_grad();
}

void Optimization::step(size_t optimizer_idx, const torch::Tensor& first_loss,
                        const std::function<torch::Tensor()>& closure) {
  struct Refused {};
  ManagedOptimizer& optimizer = run_.optimizer(optimizer_idx);
  bool first = true;
  const auto evaluate = [&] {
    if (std::exchange(first, false) && first_loss.defined()) return first_loss;
    // The batch has been logged and counted once.
    MetricStore scratch;
    const ScopedValue hidden(run_.visible_metrics, &scratch);
    const torch::AutoGradMode with_grad(true);
    zero_grad(optimizer_idx);
    torch::Tensor loss = closure();
    if (!prepare_gradients(optimizer_idx)) throw Refused();
    return loss;
  };
  try {
    optimizer.step(std::cref(evaluate), guard_.gate());
  } catch (const Refused&) {
    // The weights stay at the optimizer's last trial, which finite gradients led to.
    return;
  }
}

}  // namespace fulgur::detail
