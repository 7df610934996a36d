#pragma once

#include <functional>
#include <vector>

#include "fulgur/core/tree.h"

namespace fulgur {

/// Makes one batch of several samples. Workers call it concurrently.
using Collate = std::function<Batch(const std::vector<Tree>& samples)>;

/// Keeps the samples' structure: stacks tensors and numbers, and gathers opaque values in a list.
Batch default_collate(const std::vector<Tree>& samples);

}  // namespace fulgur
