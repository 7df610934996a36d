#include "core/fail.h"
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

  void begin_window() override { guard_.begin_window(); }

  void run_batch(const BatchInfo& batch, bool closes_window, std::span<Output> outputs) override {
    for (size_t i = 0; i < windows_.size(); ++i) {
      take_turn(i);
      outputs[i] = accumulate(batch, i);
      if (closes_window) {
        apply(i, &batch);
      } else if (windows_.size() > 1) {
        swap_gradients(i);
      }
    }
    if (closes_window) guard_.end_window();
  }

  void close_window() override {
    for (size_t i = 0; i < windows_.size(); ++i) {
      take_turn(i);
      apply(i, nullptr);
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

  Output accumulate(const BatchInfo& batch, size_t index) {
    const OnlyOptimizer others_off(run_.optimizers, index);
    StepResult result = call_training_step(run_, batch, {.optimizer_idx = index});
    if (result.loss.defined() && result.weight > 0) {
      Window& window = windows_[index];
      if (window.total_weight == 0) window.first_weight = result.weight;
      window.total_weight += result.weight;
      backward(batch, result.loss, is_mean() ? result.weight / window.first_weight : 1, index);
      // A window that stays open must not keep the loss alive past this batch.
      window.last_loss = accumulates_ ? result.loss.detach().clone() : std::move(result.loss);
    }
    return std::move(result.output);
  }

  void apply(size_t index, const BatchInfo* batch) {
    const WorkClock::Scope optimizing(run_.clock, Phase::optimizer);
    const Window window = std::exchange(windows_[index], {});
    ManagedOptimizer& optimizer = run_.optimizer(index);
    if (window.total_weight > 0) {
      if (is_mean() && window.total_weight != window.first_weight) {
        divide_gradients(optimizer.parameters(), window.total_weight / window.first_weight);
      }
      if (prepare_gradients(index))
        step(index, window.last_loss, [&] { return repeat(batch, index); });
    }
    optimizer.advance(Interval::step);
  }

  torch::Tensor repeat(const BatchInfo* batch, size_t index) {
    if (accumulates_ || !batch) {
      fail(
          "fit: optimizer {} evaluates the loss several times in a step, as LBFGS does, so "
          "accumulate_grad_batches must be 1",
          index);
    }
    const OnlyOptimizer others_off(run_.optimizers, index);
    torch::Tensor loss = call_training_step(run_, *batch, {.optimizer_idx = index}).loss;
    check_loss("training_step", loss);
    backward(*batch, loss, 1, index);
    return loss;
  }

  bool is_mean() const {
    return run_.module.module_options().loss_reduction == LossReduction::mean;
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
