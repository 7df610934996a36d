#include "trainer/channels_last.h"

#include <ATen/ops/empty_like.h>

namespace fulgur::detail {

void make_channels_last(torch::nn::Module& module) {
  const torch::NoGradGuard no_grad;
  for (const torch::Tensor& weight : module.parameters()) {
    if ((weight.dim() != 4 && weight.dim() != 5) || weight.layout() != at::kStrided) continue;
    const auto format =
        weight.dim() == 4 ? at::MemoryFormat::ChannelsLast : at::MemoryFormat::ChannelsLast3d;
    // contiguous() would leave the strides of a weight with one input channel as they are.
    if (weight.suggest_memory_format() != format) {
      weight.set_data(at::empty_like(weight, {}, format).copy_(weight));
    }
  }
}

}  // namespace fulgur::detail
