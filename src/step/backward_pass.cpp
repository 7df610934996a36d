#include "step/backward_pass.h"

#include <ATen/ATen.h>

namespace fulgur::detail {

BackwardPass::BackwardPass(const torch::Tensor& loss, std::optional<Parameters> only,
                           bool retain_graph)
    : loss_(loss), restricted_(only.has_value()), retain_graph_(retain_graph) {
  for (const torch::Tensor& parameter : only.value_or(Parameters())) {
    if (parameter.requires_grad()) inputs_.push_back(parameter);
  }
}

void BackwardPass::run(const DeviceScalar& scale) const {
  torch::Tensor gradient;
  if (scale.is_on_device()) {
    gradient = scale.on(loss_.device()).to(loss_.scalar_type()).view(loss_.sizes());
  } else if (!scale.is(1)) {
    // A scale beyond float16 must overflow as a gradient does, but a fill may check its range.
    const bool is_half = loss_.scalar_type() == at::kHalf;
    gradient = is_half ? at::full_like(loss_, scale.on_host(), at::kFloat).to(at::kHalf)
                       : at::full_like(loss_, scale.on_host());
  }
  loss_.backward(gradient, retain_graph_, /*create_graph=*/false,
                 restricted_ ? std::optional<at::TensorList>(inputs_) : std::nullopt);
}

}  // namespace fulgur::detail
