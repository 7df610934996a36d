#pragma once

#include <torch/csrc/autograd/saved_variable_hooks.h>

#include <memory>

#include "replay/record/interception.h"

namespace fulgur::detail::activations {

/// What one run of a checkpointed function does with its operators and its saved tensors.
class Pass {
 public:
  virtual ~Pass() = default;
  /// Hears of the calls that the function makes, but not of those that they make. It may replace
  /// their arguments.
  virtual void before_call(const replay::Call& call) = 0;
  virtual void after_call(const replay::Call& /*call*/) {}
  /// What autograd is to hold in place of the next tensor that it saves.
  virtual std::unique_ptr<torch::autograd::SavedVariableHooks> make_hooks() = 0;
};

/// While it lives, the pass serves this thread. In nested scopes every pass hears of the calls, the
/// outermost first, and the innermost gets the saved tensors.
class PassScope final : private replay::Interceptor {
 public:
  explicit PassScope(Pass& pass);
  PassScope(const PassScope&) = delete;
  PassScope& operator=(const PassScope&) = delete;
  ~PassScope() override;

  /// From this thread's innermost pass; null if the tensor is to be saved as usual.
  static std::unique_ptr<torch::autograd::SavedVariableHooks> make_hooks();

 private:
  void above_autograd(const replay::Call& call) override;
  void before_call(const replay::Call& call);

  Pass& pass_;
  PassScope* outer_;
  replay::Interception interception_{this};
};

}  // namespace fulgur::detail::activations
