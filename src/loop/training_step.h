#pragma once

#include <vector>

#include "hooks/run.h"

namespace fulgur::detail {

struct StepResult {
  Output output;       ///< What training_step_end gave, detached.
  torch::Tensor loss;  ///< With its graph; undefined for a skipped batch or manual optimization.
  double weight;
};

/// Calls training_step and training_step_end, and weighs what they logged.
StepResult call_training_step(Run& run, const BatchInfo& batch, StepState state);

/// Throws unless backward can be called on the loss.
void check_loss(std::string_view source, const torch::Tensor& loss);

/// Switches off the parameters that only other optimizers have, until the scope ends.
class OnlyOptimizer {
 public:
  OnlyOptimizer(std::vector<ManagedOptimizer>& optimizers, size_t index);
  OnlyOptimizer(const OnlyOptimizer&) = delete;
  OnlyOptimizer& operator=(const OnlyOptimizer&) = delete;
  ~OnlyOptimizer();

 private:
  std::vector<torch::Tensor> switched_off_;
};

}  // namespace fulgur::detail
