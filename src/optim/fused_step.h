#pragma once

#include <torch/optim/optimizer.h>

#include <optional>
#include <vector>

#include "fulgur/core/tree.h"
#include "optim/step_counts.h"

namespace fulgur::detail {

enum class FusedKind { none, adam, adamw, sgd };

/// By the exact type, since a subclass may have changed step().
FusedKind fused_kind(const torch::optim::Optimizer& optimizer);

/// Whether LibTorch's fused kernels serve the tensor's type. The CPU's for SGD has been wrong in
/// half precision.
bool has_fused_type(const torch::Tensor& tensor);

/// Steps a plain Adam, AdamW or SGD with LibTorch's fused kernels. It works on the optimizer's own
/// state, so fused and ordinary steps can alternate.
class FusedStep {
 public:
  /// False, with nothing changed, where only the ordinary step will do. A `gate` of 1, on the
  /// device, makes the kernels do nothing.
  bool try_step(torch::optim::Optimizer& optimizer, const torch::Tensor& gate);
  /// Takes the steps that the device has skipped out of the optimizer's counts.
  void settle(torch::optim::Optimizer& optimizer);

 private:
  /// The kernels' arguments, kept between steps to spare the allocations.
  struct KernelArguments {
    std::vector<torch::Tensor> parameters, gradients, first, second, largest, steps;
    std::vector<int64_t> host_steps, distinct_steps;
    void clear();
  };

  /// Each steps the group's parameters of that type.
  template <class Options, class ParamState, class Kernel>
  void step_adam(torch::optim::Optimizer& optimizer, const torch::optim::OptimizerParamGroup& group,
                 at::ScalarType type, Kernel kernel);
  void step_sgd(torch::optim::Optimizer& optimizer, const torch::optim::OptimizerParamGroup& group,
                at::ScalarType type);
  /// Parameters that have had as many steps share one, since filling it is a launch on a GPU.
  torch::Tensor step_tensor(int64_t step, torch::Device device);

  KernelArguments lists_;
  std::optional<torch::Tensor> gate_;
  std::vector<torch::Tensor> step_tensors_;
  DeviceStepCounts device_steps_;
};

}  // namespace fulgur::detail
