#pragma once

#include <torch/nn/module.h>

#include <functional>
#include <string_view>
#include <vector>

#include "fulgur/optim/optimizers.h"

namespace fulgur::detail {

/// Those of the module's parameters that are `candidates` and pass the filter, each once and in the
/// module's order. Throws if a pattern matches no candidate, or if none is left.
std::vector<torch::Tensor> filter_parameters(
    std::string_view owner, const torch::nn::Module& module, const ParameterFilter& filter,
    const std::function<bool(const torch::Tensor&)>& is_candidate);

}  // namespace fulgur::detail
