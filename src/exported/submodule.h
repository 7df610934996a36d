#pragma once

#include <torch/nn/module.h>

#include <optional>

namespace fulgur::detail::exported {

/// Stands for a Python submodule, whose class it is named after. It holds that module's tensors
/// and mode; the computation is in the root's graph.
class Submodule final : public torch::nn::Module {
 public:
  using torch::nn::Module::Module;
  using torch::nn::Module::to;

  void to(torch::Dtype dtype, bool non_blocking) override;
  void to(torch::Device device, torch::Dtype dtype, bool non_blocking) override;
};

/// Module::to(dtype) without its conversion of integer and boolean tensors.
void convert_floating_tensors(torch::nn::Module& module, torch::Dtype dtype, bool non_blocking);

/// Gives an empty module deep copies of another's tensors and submodules, with their ties and
/// modes.
void copy_contents(const torch::nn::Module& from, torch::nn::Module& to,
                   const std::optional<torch::Device>& device);

}  // namespace fulgur::detail::exported
