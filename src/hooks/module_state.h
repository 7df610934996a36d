#pragma once

#include <string>
#include <utility>
#include <vector>

#include "fulgur/hooks/module.h"

namespace fulgur::detail {

using NamedModules = std::vector<std::pair<std::string, torch::nn::Module*>>;

/// The module, named "", and all below it, parents first. It need not be owned by a shared_ptr.
NamedModules all_modules(torch::nn::Module& module);

/// The parameter's name within the module, for messages.
std::string parameter_name(const torch::nn::Module& module, const torch::Tensor& parameter);

/// Puts each submodule back in the training or eval mode that it had.
class ModeGuard {
 public:
  explicit ModeGuard(torch::nn::Module& module);
  ModeGuard(const ModeGuard&) = delete;
  ModeGuard& operator=(const ModeGuard&) = delete;
  ~ModeGuard();

 private:
  torch::nn::Module& root_;
  std::vector<std::pair<const torch::nn::Module*, bool>> modes_;
};

/// Each submodule's mode, and whether each parameter requires a gradient.
State module_flags(torch::nn::Module& module);
/// Sets the flags that `flags` has, and leaves the others.
void set_module_flags(torch::nn::Module& module, const State& flags);

/// What a module, and each Stateful one below it, registered or saves itself. Not its weights.
class ModuleState {
 public:
  static State save(torch::nn::Module& module);
  static void load(torch::nn::Module& module, const State& state);
  /// As load, for a state from this process: a part that had none then has none again.
  static void rewind(torch::nn::Module& module, const State& state);

 private:
  static const std::vector<Module::Registered>& registered(const torch::nn::Module& module);
};

}  // namespace fulgur::detail
