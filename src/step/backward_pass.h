#pragma once

#include <c10/util/SmallVector.h>

#include <optional>

#include "optim/gradients.h"

namespace fulgur::detail {

/// One backward pass from a loss, ready to run.
class BackwardPass {
 public:
  /// With `only`, no other tensors get a gradient.
  BackwardPass(const torch::Tensor& loss, std::optional<Parameters> only, bool retain_graph);

  const torch::Tensor& loss() const { return loss_; }
  /// Whether `only` has no trainable parameter, so that the pass cannot run.
  bool all_frozen() const { return restricted_ && inputs_.empty(); }
  /// As if the loss were multiplied by `scale`.
  void run(const DeviceScalar& scale = 1) const;

 private:
  const torch::Tensor& loss_;
  c10::SmallVector<torch::Tensor, 32> inputs_;
  bool restricted_;
  bool retain_graph_;
};

}  // namespace fulgur::detail
