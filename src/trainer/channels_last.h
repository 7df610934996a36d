#pragma once

#include <torch/nn/module.h>

namespace fulgur::detail {

/// Lays out the module's 4-D and 5-D weights channels-last. Convolutions follow their weights, so
/// batches can stay as they are.
void make_channels_last(torch::nn::Module& module);

}  // namespace fulgur::detail
