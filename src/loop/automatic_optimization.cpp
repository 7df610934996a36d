#include <ATen/ops/scalar_tensor.h>
#include <torch/optim/lbfgs.h>

#include "core/fail.h"
#include "core/tensors.h"
#include "loop/optimization.h"
#include "loop/training_step.h"

namespace fulgur::detail {

namespace {

/// One optimizer's share of a window. The total weight is known only at the end, so each batch is
/// weighed against the first and the sum is divided once. A lone batch is thus never scaled.
struct Window {
  bool opened = false;
  double first_weight = 0;
  double total_weight = 0;
  torch::Tensor last_loss;
  /// Gradients set aside while other optimizers, which may share the parameters, have their turn.
  std::vector<torch::Tensor> set_aside;
};

class AutomaticOptimization final : public Optimization {
 public:
  AutomaticOptimization(Run& run, NonFinite policy, bool accumulates)
      : Optimization(run, policy), windows_(run.optimizers.size()), accumulates_(accumulates) {}

  size_t outputs_per_batch() const override { return windows_.size(); }

  void run_batch(const BatchInfo& batch, WindowEnd* end, std::span<Output> outputs) override {
    for (size_t i = 0; i < windows_.size(); ++i) {
      take_turn(i);
      outputs[i] = accumulate(batch, i, end != nullptr);
      if (end) {
        apply(i, &batch, *end);
      } else if (windows_.size() > 1) {
        swap_gradients(i);
      }
    }
    if (end) guard_.end_window();
  }

  void close_window(WindowEnd& end) override {
    for (size_t i = 0; i < windows_.size(); ++i) {
      take_turn(i);
      apply(i, nullptr, end);
    }
    guard_.end_window();
  }

 private:
  void take_turn(size_t index) {
    if (!std::exchange(windows_[index].opened, true)) {
      zero_grad(index);
    } else if (windows_.size() > 1) {
      swap_gradients(index);
    }
  }

  void swap_gradients(size_t index) {
    const Parameters parameters = run_.optimizer(index).parameters();
    std::vector<torch::Tensor>& set_aside = windows_[index].set_aside;
    set_aside.resize(parameters.size());
    for (size_t i = 0; i < parameters.size(); ++i)
      std::swap(parameters[i].mutable_grad(), set_aside[i]);
  }

  Output accumulate(const BatchInfo& batch, size_t index, bool closes_window) {
    const OnlyOptimizer others_off(run_.optimizers, index);
    StepResult result = call_training_step(run_, batch, {.optimizer_idx = index});
    if (result.loss.defined() && result.weight > 0) {
      Window& window = windows_[index];
      if (window.total_weight == 0) window.first_weight = result.weight;
      window.total_weight += result.weight;
      backward(batch, result.loss, index,
               {.scale = is_mean() ? result.weight / window.first_weight : 1,
                .send_factor = closes_window ? std::optional(factor_of(window)) : std::nullopt});
      // A window that stays open must not keep the loss alive past this batch.
      window.last_loss = accumulates_ ? result.loss.detach().clone() : std::move(result.loss);
    }
    return std::move(result.output);
  }

  double factor_of(const Window& window) const { return is_mean() ? window.first_weight : 1; }

  /// Turns the window's gradients into those of one big batch on all ranks. Returns its loss,
  /// which is undefined if no batch had one.
  torch::Tensor combine(size_t index, WindowEnd& end) {
    const Window window = std::exchange(windows_[index], {});
    ManagedOptimizer& optimizer = run_.optimizer(index);
    if (!run_.group->is_shared()) {
      if (is_mean() && window.total_weight != window.first_weight) {
        divide_gradients(optimizer.parameters(), window.total_weight / window.first_weight);
      }
      return window.last_loss;
    }
    // Only an optimizer that searches along the loss is worth waiting for a GPU.
    const bool reads_loss =
        window.last_loss.defined() &&
        (!run_.defers_reads || dynamic_cast<torch::optim::LBFGS*>(&optimizer.optimizer()));
    const Tally all = share_gradients(
        index, factor_of(window),
        {.weight = window.total_weight,
         .weighted_loss = reads_loss ? factor_of(window) * read_number(window.last_loss) : 0,
         .had_batch = end.had_batch ? 1.0 : 0.0,
         .has_more = end.has_more ? 1.0 : 0.0,
         .idle = end.idle ? 1.0 : 0.0},
        is_mean());
    end = {.had_batch = all.had_batch > 0, .has_more = all.has_more > 0, .idle = all.idle > 0};
    if (all.weight == 0) return {};
    return at::scalar_tensor(all.weighted_loss / (is_mean() ? all.weight : 1), at::kDouble);
  }

  void apply(size_t index, const BatchInfo* batch, WindowEnd& end) {
    const WorkClock::Scope optimizing(run_.clock, Phase::optimizer);
    const torch::Tensor loss = combine(index, end);
    if (loss.defined() && prepare_gradients(index))
      step(index, loss, [&] { return repeat(batch, index); });
    if (end.had_batch) run_.optimizer(index).advance(Interval::step);
  }

  torch::Tensor repeat(const BatchInfo* batch, size_t index) {
    if (accumulates_) {
      fail(
          "fit: optimizer {} evaluates the loss several times in a step, as LBFGS does, so "
          "accumulate_grad_batches must be 1",
          index);
    }
    if (batch) accumulate(*batch, index, /*closes_window=*/true);
    WindowEnd unused;
    torch::Tensor loss = combine(index, unused);
    if (!loss.defined())
      fail("training_step: optimizer {} asked for the loss again, and got nothing", index);
    return loss;
  }

  std::vector<Window> windows_;
  bool accumulates_;
};

}  // namespace

std::unique_ptr<Optimization> make_automatic_optimization(Run& run, NonFinite policy,
                                                          bool accumulates) {
  return std::make_unique<AutomaticOptimization>(run, policy, accumulates);
}

}  // namespace fulgur::detail
