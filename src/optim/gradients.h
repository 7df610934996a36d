#pragma once

#include <span>

#include "fulgur/core/tree.h"
#include "fulgur/optim/optimizers.h"

namespace fulgur::detail {

using Parameters = std::span<const torch::Tensor>;

bool is_finite(const torch::Tensor& tensor);

/// The first parameter whose gradient holds a NaN or an infinity, or null.
const torch::Tensor* find_non_finite_gradient(Parameters parameters);

void divide_gradients(Parameters parameters, double divisor);

void clip_gradients(Parameters parameters, const Clipping& clipping);

}  // namespace fulgur::detail
