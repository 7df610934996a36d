#include "loop/optimization.h"

#include <ATen/ops/full_like.h>

#include "core/fail.h"
#include "core/scoped_value.h"
#include "loop/notify.h"

namespace fulgur::detail {

bool Optimization::backward(const BatchInfo& batch, const torch::Tensor& loss, double scale,
                            size_t optimizer_idx, std::optional<Parameters> only,
                            bool retain_graph) {
  if (!guard_.accepts(loss)) return false;
  std::optional<std::vector<torch::Tensor>> inputs;
  if (only) {
    inputs.emplace();
    std::ranges::copy_if(*only, std::back_inserter(*inputs), &torch::Tensor::requires_grad);
    if (inputs->empty())
      fail("Step::backward: all parameters of optimizer {} are frozen", optimizer_idx);
  }

  notify(run_, &Hooks::on_before_backward, {run_, batch, loss, optimizer_idx});
  {
    const WorkClock::Scope stepping(run_.clock, Phase::step);
    loss.backward(scale == 1 ? torch::Tensor() : at::full_like(loss, scale), retain_graph,
                  /*create_graph=*/false,
                  inputs ? std::optional<at::TensorList>(*inputs) : std::nullopt);
  }
  notify(run_, &Hooks::on_after_backward, {run_, batch, loss, optimizer_idx});
  return true;
}

bool Optimization::prepare_gradients(size_t optimizer_idx) {
  ManagedOptimizer& optimizer = run_.optimizer(optimizer_idx);
  if (!guard_.accepts(optimizer.parameters())) return false;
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
    optimizer.step(std::cref(evaluate));
  } catch (const Refused&) {
    // The weights stay at the optimizer's last trial, which finite gradients led to.
    return;
  }
}

}  // namespace fulgur::detail
