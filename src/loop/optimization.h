#pragma once

#include <memory>
#include <span>

#include "loop/finite_guard.h"

namespace fulgur::detail {

/// Turns the batches of one accumulation window into optimizer steps.
class Optimization {
 public:
  Optimization(Run& run, NonFinite policy) : run_(run), guard_(run, policy) {}
  virtual ~Optimization() = default;

  virtual size_t outputs_per_batch() const = 0;
  virtual void begin_window() = 0;
  /// With `closes_window`, the optimizers step before this returns.
  virtual void run_batch(const BatchInfo& batch, bool closes_window, std::span<Output> outputs) = 0;
  /// For a window whose stream ended without notice.
  virtual void close_window() = 0;

 protected:
  /// The backward pass of `scale * loss` between its hooks; false if the guard refused the loss.
  bool backward(const BatchInfo& batch, const torch::Tensor& loss, double scale,
                size_t optimizer_idx, std::optional<Parameters> only = std::nullopt,
                bool retain_graph = false);
  /// Guards the gradients, sends on_before_optimizer_step and clips; false if the guard refused.
  bool prepare_gradients(size_t optimizer_idx);
  void zero_grad(size_t optimizer_idx);
  /// Steps an optimizer that may evaluate `closure` several times, as LBFGS does. The closure
  /// leaves gradients behind, and its first call has been made already and gave `first_loss`.
  void step(size_t optimizer_idx, const torch::Tensor& first_loss,
            const std::function<torch::Tensor()>& closure);

  Run& run_;
  FiniteGuard guard_;
};

std::unique_ptr<Optimization> make_automatic_optimization(Run& run, NonFinite policy,
                                                          bool accumulates);
std::unique_ptr<Optimization> make_manual_optimization(Run& run, NonFinite policy);

}  // namespace fulgur::detail
