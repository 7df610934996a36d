#pragma once

#include <c10/util/FunctionRef.h>

#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "hooks/run.h"
#include "step/finite_guard.h"
#include "step/optimizer_set.h"
#include "step/overflows.h"
#include "step/probe.h"

namespace fulgur::detail {

/// The stages that follow a forward pass, each with its hooks, in the order of a step. Automatic
/// and manual optimization are both made of these. Each takes the first index of an OptimizerSet.
class Optimization {
 public:
  struct BackwardRequest {
    DeviceScalar scale = 1;
    std::optional<Parameters> only{};
    bool retain_graph = false;
    DeviceScalar unit = 1;  ///< As LocalGradients::unit.
    bool closes_window = false;
    torch::Tensor counts{};  ///< As BackwardShare::counts.
  };

  Optimization(Run& run, FiniteGuard& guard, StepProbe* probe)
      : run_(run),
        guard_(guard),
        probe_(probe),
        sets_(OptimizerSet::make_all(run.optimizers, run.module)),
        records_(run.optimizers.size()) {}

  /// Null outside the model checks.
  StepProbe* probe() const { return probe_; }
  FiniteGuard& guard() const { return guard_; }
  std::span<OptimizerSet> sets() { return sets_; }
  /// Throws unless the optimizer is the first of its set, naming the Step's `function`.
  OptimizerSet& set_of(size_t optimizer_idx, std::string_view function = "optimizer_step");

  void zero_grad(size_t optimizer_idx);
  /// The backward pass, unless the guard refuses the loss.
  void backward(const BatchInfo& batch, const torch::Tensor& loss, size_t optimizer_idx,
                const BackwardRequest& request);
  /// As Strategy::reduce_gradients; if one rank has dropped the window, all do. If the total weight
  /// is on the device and 0, that skips the next step.
  torch::Tensor reduce_gradients(LocalGradients gradients, WindowStatus& status);
  /// Guards and clips the gradients; false if they must not be applied.
  bool prepare_gradients(size_t optimizer_idx);
  void step(size_t optimizer_idx);
  /// Steps an optimizer that may evaluate `closure` several times, as LBFGS does. The closure
  /// leaves gradients behind, and its first call has been made already and gave `first_loss`.
  /// If a later call is refused or throws, the weights and the optimizer are put back.
  void step(size_t optimizer_idx, const torch::Tensor& first_loss,
            c10::function_ref<torch::Tensor()> closure);
  /// Hands the update to the probe.
  void probe_update(size_t optimizer_idx);
  /// Whether the window or an update was refused since the last call, and none was applied.
  bool take_all_refused() {
    const bool refused = std::exchange(refused_, false) || guard_.dropped();
    return !std::exchange(applied_, false) && refused;
  }
  /// The same as a flag on the device; undefined unless that drops windows by itself.
  torch::Tensor take_all_refused_on_device();
  /// Whether a backward pass has overflowed since the optimizer's last step.
  bool has_overflowed(size_t optimizer_idx) const;
  void note_overflow(size_t optimizer_idx);
  /// Whether Fulgur steps the optimizer, as it has shown, and does so behind a gate. A resume does
  /// not change the answer.
  bool has_gate(size_t optimizer_idx) const {
    return guard_.gates_steps() && optimizer_idx < records_.size() &&
           run_.optimizer(optimizer_idx).scheduler().updates() > 0;
  }
  /// Reads what the device has decided about the steps so far.
  void settle();
  /// Warns of an optimizer whose every step has overflowed, or has bypassed Fulgur.
  void warn_if_never_stepped() const;

 private:
  /// What is known of one optimizer's steps in this call of fit.
  struct Record {
    bool overflowed = false;  ///< Since its last step.
    bool has_stepped = false;
    bool evaluates_again = false;
    std::shared_ptr<Overflows> overflows = std::make_shared<Overflows>();
    // Where the device decides:
    torch::Tensor overflow_flag;
    torch::Tensor window_counts;
    torch::Tensor gate;  ///< For the step whose gradients were prepared last.
  };

  /// Updates the loss scale; false if the step must be skipped.
  bool check_overflow(size_t optimizer_idx);
  bool scales_on_device(size_t optimizer_idx) const {
    return guard_.gates_steps() && !sets_.empty() && run_.optimizer(optimizer_idx).loss_scale();
  }
  torch::Tensor& overflow_flag(size_t optimizer_idx);
  void run_on_host(const BackwardPass& pass, const BackwardShare& share, DeviceScalar scale);
  void run_on_device(const BackwardPass& pass, BackwardShare share, DeviceScalar scale);
  /// In place of check_overflow and the guard's verdict on the gradients. Returns a flag for
  /// whether the step is applied, which is undefined if only an error can prevent that.
  torch::Tensor make_gate(size_t optimizer_idx);
  const torch::Tensor& gate_of(size_t optimizer_idx) const {
    return guard_.gates_steps() ? records_[optimizer_idx].gate : guard_.gate();
  }
  ManagedOptimizer& begin_step(size_t optimizer_idx);
  void step_one(size_t optimizer_idx, const torch::Tensor& first_loss,
                c10::function_ref<torch::Tensor()> closure, bool shares_loss);

  Run& run_;
  FiniteGuard& guard_;
  StepProbe* probe_;
  std::vector<OptimizerSet> sets_;
  std::vector<Record> records_;
  bool refused_ = false;
  bool applied_ = false;
  torch::Tensor overflowed_on_device_;  ///< These two flags cover the window's steps so far.
  torch::Tensor applied_on_device_;
};

}  // namespace fulgur::detail
