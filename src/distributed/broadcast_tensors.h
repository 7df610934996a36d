#pragma once

#include <vector>

#include "core/process_group.h"

namespace fulgur::detail {

/// Gives every rank rank 0's values of the dense tensors, in few broadcasts.
void broadcast_tensors(ProcessGroup& group, const std::vector<torch::Tensor>& tensors,
                       int from = 0);

}  // namespace fulgur::detail
