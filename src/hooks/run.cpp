#include "hooks/run.h"

#include "core/fail.h"
#include "core/random.h"

namespace fulgur::detail {

Run::Run(Module& trained, Stage entry_point, const std::filesystem::path& root)
    : module(trained), entry(entry_point), stage(entry_point), seed(loader_seed()), folder(root) {
  if (const auto parameters = module.parameters(); !parameters.empty()) {
    device = parameters.front().device();
  }
}

ManagedOptimizer& Run::optimizer(size_t index) {
  if (index >= optimizers.size()) {
    fail("optimizer({}): {}", index,
         optimizers.empty() ? "optimizers exist only in fit, from on_fit_start on"
                            : fmt::format("configure_optimizers added only {}", optimizers.size()));
  }
  return optimizers[index];
}

Batch Run::placed(const Batch& batch) const {
  if (device.is_cpu() && precision != Precision::float64) return batch;
  return batch.map([&](const torch::Tensor& tensor) {
    const bool widens = precision == Precision::float64 && tensor.is_floating_point();
    return tensor.to(device, widens ? at::kDouble : tensor.scalar_type(),
                     /*non_blocking=*/!device.is_cpu());
  });
}

}  // namespace fulgur::detail
