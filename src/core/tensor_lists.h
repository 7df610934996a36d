// Work on many tensors. A GPU's kernels for lists take one launch, if all in the list are alike.
#pragma once

#include <map>
#include <vector>

#include "fulgur/core/tree.h"

namespace fulgur::detail {

using Tensors = std::vector<torch::Tensor>;

std::map<at::ScalarType, Tensors> by_type(const Tensors& tensors);

void copy_in_lists(const Tensors& to, const Tensors& from);

/// In place, by a 0-dim tensor on their device, which is never rounded to half precision.
void divide_in_lists(const Tensors& tensors, const torch::Tensor& divisor);

/// The norm of each, all in the widest of their types and `least_type`.
Tensors norms_in_lists(const Tensors& tensors, double order, at::ScalarType least_type);

}  // namespace fulgur::detail
