#pragma once

#include <torch/nn/module.h>

#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "fulgur/core/error.h"
#include "fulgur/hooks/outcome.h"
#include "hooks/compute_settings.h"
#include "hooks/loop_progress.h"
#include "hooks/run_metrics.h"
#include "optim/gradients.h"
#include "step/module_backup.h"

namespace fulgur::detail {

/// What NonFinite::error throws, so that the learning-rate finder can tell divergence from a fault.
class NotFinite : public Error {
 public:
  using Error::Error;
};

/// Keeps NaN and infinity away from the weights, one accumulation window at a time.
///
/// On a GPU, looking would make the host wait. There a flag on the device shuts off all further
/// optimizer steps, and the error comes when the flag is next read. Under NonFinite::skip the flag
/// lasts for one window, which the device undoes by itself.
class FiniteGuard {
 public:
  /// `all_fused` says whether the device can skip every optimizer's step.
  FiniteGuard(NonFinite policy, torch::nn::Module& module, const ComputeSettings& compute,
              const LoopProgress& progress, RunMetrics& metrics, bool all_fused);

  void begin_window();
  /// Each is false once the window is dropped, and throws under NonFinite::error.
  /// Any loss passes if the flag `counts` is defined and not set.
  bool accepts(const torch::Tensor& loss, const torch::Tensor& counts = {});
  bool accepts(Parameters parameters);
  /// Of a batch's backward passes. At 0 it was skipped, perhaps because the step saw a NaN itself.
  void note_weight(const DeviceScalar& weight);
  /// Undoes what a dropped window did to the module and to the epoch's sums.
  void end_window();
  /// Undoes what an open window did to the module, when an error on another rank ends the run.
  void abandon_window();

  /// An open window, between two batches.
  State save_window() const;
  /// After begin_window. What there is to undo is taken over only `on_same_ranks`.
  void load_window(const State& saved, bool on_same_ranks);

  bool dropped() const { return dropped_; }
  /// Another rank has dropped the window.
  void drop() { dropped_ = true; }
  /// The flag for ManagedOptimizer::step; undefined where the guard decides at once.
  const torch::Tensor& gate() const { return gate_; }
  /// Whether the host can leave it to the device to skip a step, for whatever reason.
  bool gates_steps() const { return gates_steps_; }
  bool drops_on_device() const { return gates_steps_ && policy_ == NonFinite::skip; }
  /// Under NonFinite::error, reads the flag and throws if it is set.
  void settle();
  /// Waits for the device, so that a window which it has refused is dropped as on the CPU.
  void decide_on_host();

 private:
  /// What is done in turn with the logged values, which may be after the guard is gone.
  struct DroppedWindows {
    std::vector<Reduction> sums;  ///< As the window began.
    int64_t count = 0;

    void add(std::string_view cause, std::string_view where);
  };

  std::string position() const;
  void restore_module();
  void undo_module(const torch::Tensor& drop);
  void undo_metrics(const torch::Tensor& drop);
  void reject(const std::string& cause);

  const torch::nn::Module& module_;
  const LoopProgress& progress_;
  RunMetrics& metrics_;
  NonFinite policy_;
  bool gates_steps_;
  bool is_open_ = false;
  bool dropped_ = false;
  bool has_skipped_batch_ = false;
  int64_t windows_begun_ = 0;
  ModuleBackup backup_;
  std::shared_ptr<DroppedWindows> drops_ = std::make_shared<DroppedWindows>();
  MetricObjects::Snapshot metric_totals_;
  torch::Tensor gate_;
  torch::Tensor skipped_on_device_;
  torch::Tensor windows_since_shut_;
};

}  // namespace fulgur::detail
