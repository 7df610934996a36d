#pragma once

#include <string_view>

#include "hooks/run.h"

namespace fulgur::detail {

/// The tensor in the loss's place, whether or not it would do as one.
torch::Tensor loss_in(const Output& output);

struct ForwardResult {
  Output output;       ///< What training_step_end gave, detached.
  torch::Tensor loss;  ///< With its graph; undefined for a skipped batch or manual optimization.
  DeviceScalar weight;
};

/// Calls training_step and training_step_end, and weighs what they logged.
ForwardResult training_forward(Run& run, const BatchInfo& batch, StepState state);

/// Gives the values that the step has logged their weight.
void weigh_logged(Run& run, const DeviceScalar& weight);

/// Whether backward can be called on it.
bool is_loss(const torch::Tensor& tensor);
/// Throws unless it can.
void check_loss(std::string_view source, const torch::Tensor& loss);

}  // namespace fulgur::detail
