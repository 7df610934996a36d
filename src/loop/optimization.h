#pragma once

#include <memory>
#include <span>

#include "distributed/reducer.h"
#include "loop/finite_guard.h"

namespace fulgur::detail {

/// What a rank knows when its window closes. Closing turns it into what holds for any rank.
struct WindowEnd {
  bool had_batch = false;
  bool has_more = false;
  bool idle = false;  ///< Closed without a batch in hand, so no batch hook runs around the step.
};

/// Turns the batches of one accumulation window into optimizer steps.
class Optimization {
 public:
  Optimization(Run& run, NonFinite policy);
  virtual ~Optimization() = default;

  virtual size_t outputs_per_batch() const = 0;
  void begin_window() { guard_.begin_window(); }
  /// Given an `end`, it closes the window: the optimizers step before this returns.
  virtual void run_batch(const BatchInfo& batch, WindowEnd* end, std::span<Output> outputs) = 0;
  /// For a window whose data ended without notice, perhaps before its first batch.
  virtual void close_window(WindowEnd& end) = 0;
  /// Throws what the guard has yet to report.
  void settle() { guard_.settle(); }

 protected:
  struct BackwardPlan {
    double scale = 1;
    std::optional<Parameters> only{};
    bool retain_graph = false;
    /// For a window's last pass: the gradients may leave during it, multiplied by this.
    std::optional<double> send_factor{};
  };

  bool is_mean() const {
    return run_.module.module_options().loss_reduction == LossReduction::mean;
  }
  /// The backward pass between its hooks, unless the guard refuses the loss.
  void backward(const BatchInfo& batch, const torch::Tensor& loss, size_t optimizer_idx,
                const BackwardPlan& plan);
  /// As Reducer::reduce; if one rank has dropped the window, all do.
  Tally share_gradients(size_t optimizer_idx, double factor, Tally own, bool average);
  /// Guards the gradients, sends on_before_optimizer_step and clips; false if the guard refused.
  bool prepare_gradients(size_t optimizer_idx);
  void zero_grad(size_t optimizer_idx);
  /// Steps an optimizer that may evaluate `closure` several times, as LBFGS does. The closure
  /// leaves gradients behind, and its first call has been made already and gave `first_loss`.
  void step(size_t optimizer_idx, const torch::Tensor& first_loss,
            const std::function<torch::Tensor()>& closure);

  Run& run_;
  FiniteGuard guard_;

 private:
  std::vector<Reducer> reducers_;
};

std::unique_ptr<Optimization> make_automatic_optimization(Run& run, NonFinite policy,
                                                          bool accumulates);
std::unique_ptr<Optimization> make_manual_optimization(Run& run, NonFinite policy);

}  // namespace fulgur::detail
