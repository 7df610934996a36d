// What passes between the user's step and the code that calls it.
#pragma once

#include <optional>

#include "core/device_scalar.h"
#include "fulgur/core/error.h"
#include "fulgur/hooks/step.h"
#include "optim/managed_optimizer.h"

namespace fulgur::detail {

struct BatchInfo {
  const Batch& batch;
  int64_t index = 0;
  int64_t size = 0;
  size_t loader_idx = 0;
  bool several_loaders = false;
};

/// Carries out a step's requests under manual optimization.
class ManualDriver {
 public:
  virtual ~ManualDriver() = default;
  virtual void backward(const BatchInfo& batch, const torch::Tensor& loss,
                        const BackwardOptions& options, const DeviceScalar& weight) = 0;
  virtual void optimizer_step(size_t index, const ManagedOptimizer::Closure& closure,
                              const DeviceScalar& weight) = 0;
};

/// What a Step reads from the loop and leaves for it.
struct StepState {
  size_t optimizer_idx = 0;
  ManualDriver* manual = nullptr;
  std::optional<DeviceScalar> loss_weight{};  ///< It is 0 or more.
  /// All of this optimizer's parameters are frozen while another's train, so it needs no gradient.
  bool resting = false;
  /// Whether a weight on the run's device may stay there.
  bool defers_weight = false;

  DeviceScalar weight_of(const BatchInfo& batch) const {
    return loss_weight.value_or(static_cast<double>(batch.size));
  }
};

/// Thrown by a Module's default steps, so that the model checks can tell that there is none.
class MissingStep : public Error {
 public:
  using Error::Error;
};

}  // namespace fulgur::detail
