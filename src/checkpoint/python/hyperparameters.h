#pragma once

#include "checkpoint/python/torch_file.h"
#include "fulgur/core/state.h"

namespace fulgur::detail {

/// Lightning's hyper_parameters: numbers, text, lists of numbers, and dictionaries of these.
/// Other values are left out.
State pickled_hyperparameters(const TorchFile& file);

}  // namespace fulgur::detail
