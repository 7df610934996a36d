#pragma once

#include <string_view>

#include "fulgur/core/tree.h"

namespace fulgur::detail {

/// The labels as Long on the CPU, or else an error from `operation`. That names `alternative` as
/// the function for targets that are not classes.
torch::Tensor class_labels(std::string_view operation, const torch::Tensor& labels, int64_t samples,
                           std::string_view alternative);

}  // namespace fulgur::detail
