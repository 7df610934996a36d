#pragma once

#include <c10/util/SmallVector.h>

#include <span>

#include "step/optimizer_set.h"

namespace fulgur::detail {

/// Freezes the parameters that only other sets of optimizers have, until the scope ends.
class ToggledOptimizer {
 public:
  ToggledOptimizer(std::span<OptimizerSet> sets, OptimizerSet& active);
  ToggledOptimizer(const ToggledOptimizer&) = delete;
  ToggledOptimizer& operator=(const ToggledOptimizer&) = delete;
  ~ToggledOptimizer();

 private:
  c10::SmallVector<torch::Tensor, 64> frozen_;
};

}  // namespace fulgur::detail
