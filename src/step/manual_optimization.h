#pragma once

#include <optional>
#include <vector>

#include "step/gradient_shares.h"
#include "step/optimization.h"

namespace fulgur::detail {

/// Serves a training_step that calls backward and optimizer_step itself. Every batch is a window
/// of its own.
class ManualOptimization final : public ManualDriver {
 public:
  ManualOptimization(Run& run, Optimization& optimization);

  /// What the gradients of a loss over that many samples count for.
  double unit_of_batch(int64_t size) const;
  void begin_batch(int64_t size);
  void backward(const BatchInfo& batch, const torch::Tensor& loss, const BackwardOptions& options,
                const DeviceScalar& given_weight) override;
  void optimizer_step(size_t index, const ManagedOptimizer::Closure& closure,
                      const DeviceScalar& weight) override;
  /// This rank makes no further calls in this window. Returns the weight of its backward passes.
  DeviceScalar close_window(WindowStatus& status);

 private:
  /// Whether the device can turn this pass's gradients into zeros, without the host's knowing.
  bool device_can_mask(const torch::Tensor& loss, const BackwardOptions& options) const;
  /// The guard's verdict on the window so far, as a flag on the device. It is undefined where the
  /// host has decided, or where a bad loss ends the run.
  torch::Tensor verdict_for(const torch::Tensor& loss, const BackwardOptions& options) const;
  /// Returns the total weight behind the call.
  DeviceScalar await_turn(const std::optional<ManualCall>& call, WindowStatus& status);
  /// Waits for the call's turn, and returns this rank's share of the weight behind it.
  DeviceScalar share_of(ManualCall call);
  /// Above 0 if this rank has gradients to apply.
  DeviceScalar take_weight(size_t index);
  void update(size_t index, const std::optional<DeviceScalar>& share,
              const torch::Tensor& loss = {}, const ManagedOptimizer::Closure& closure = nullptr);

  Run& run_;
  Optimization& optimization_;
  bool averages_;
  GradientShares shares_;
  /// The weights of this batch's backward passes: of all, and by optimizer since its last step.
  DeviceScalar batch_weight_ = 0;
  std::vector<DeviceScalar> unstepped_weights_;
};

}  // namespace fulgur::detail
