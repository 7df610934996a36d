#pragma once

#include <string>

#include "fulgur/metrics/classification.h"

namespace fulgur::detail {

/// A batch with one row for each sample.
struct ClassInputs {
  /// Multi-class: scores [n, classes] or labels [n]. Otherwise [n, labels], binary being one label.
  torch::Tensor preds;
  /// Long. Multi-class: [n], without the ignored. Otherwise [n, labels], with -1 for the ignored.
  torch::Tensor target;
};

ClassificationOptions checked(ClassificationOptions options);

/// Checks shapes and labels, and flattens.
ClassInputs class_inputs(const Metric& owner, const ClassificationOptions& options,
                         const torch::Tensor& preds, const torch::Tensor& target);

/// The scores as probabilities. `evidence` is the part of them that shows if they are logits.
torch::Tensor probabilities(const ClassificationOptions& options, const torch::Tensor& scores,
                            const torch::Tensor& evidence);

/// The quotient in double, and 0 where the denominator is.
torch::Tensor ratio_or_zero(const torch::Tensor& numerator, const torch::Tensor& denominator);

}  // namespace fulgur::detail
