#pragma once

#include <torch/csrc/autograd/edge.h>
#include <torch/csrc/autograd/function_hook.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <unordered_set>
#include <utility>
#include <variant>
#include <vector>

#include "optim/gradients.h"

namespace fulgur::detail {

/// Spans a backward pass from a scaled loss, and takes the scale off each gradient before it
/// reaches a tensor's grad() or a user's hook. The scale thus never leaves the pass.
class Unscaling {
 public:
  /// A number, or a tensor on the device. With that, the parameters that have no hooks are left for
  /// finish(), which takes as many launches for any number of them.
  using Factor = std::variant<double, torch::Tensor>;

  /// Overflows count only in the gradients of `parameters`.
  Unscaling(const torch::Tensor& loss, Parameters parameters, Factor factor);
  Unscaling(const Unscaling&) = delete;
  Unscaling& operator=(const Unscaling&) = delete;
  ~Unscaling();

  /// As the pass made them: clamping may have hidden it since.
  bool overflowed() const { return overflowed_; }

  // The rest are for a factor on the device.

  Parameters unhooked() const { return unhooked_; }
  /// Unscales those of the parameters that are unhooked. They must hold only what the pass has
  /// added since the last call.
  void finish(Parameters parameters);
  /// As overflowed(), but a flag on the device. It needs a call of finish().
  torch::Tensor overflowed_on_device() const;

 private:
  using Hook = torch::autograd::FunctionPreHook;
  using HookList = std::vector<std::unique_ptr<Hook>>;

  template <class Function>
  void prepend(HookList& hooks, Function function);
  void unscale_leaf(torch::autograd::Node& accumulator, bool is_parameter);
  void unscale_for_hooks(torch::autograd::Node& node);
  void check(const torch::Tensor& gradient);
  void add_flag(torch::Tensor flag);

  Factor factor_;
  std::vector<torch::autograd::Edge> roots_;  ///< They keep the nodes alive.
  std::vector<std::pair<HookList*, const Hook*>> added_;
  std::atomic<bool> overflowed_ = false;
  std::vector<torch::Tensor> unhooked_;
  std::unordered_set<const void*> unhooked_ids_;
  std::mutex flags_mutex_;
  std::vector<torch::Tensor> flags_;  ///< Of overflows.
};

}  // namespace fulgur::detail
