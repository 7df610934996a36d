#pragma once

#include <c10/util/FunctionRef.h>

#include <concepts>
#include <functional>
#include <optional>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include "fulgur/core/tree.h"

namespace fulgur {

namespace detail {

/// Calls a checkpointed function again, with these in place of its tensor arguments.
using Recomputation = std::function<void(std::span<const torch::Tensor>)>;

void run_checkpointed(std::span<const torch::Tensor> inputs, c10::function_ref<void()> forward,
                      Recomputation recompute);

template <class Function, class... Args>
auto call_forward(Function function, Args... args) {
  if constexpr (requires { function->forward(args...); }) {
    return function->forward(args...);
  } else {
    static_assert(
        std::invocable<Function&, Args&...>,
        "checkpoint_activations takes a lambda, a module holder or a pointer to a module, "
        "and then the arguments to call it with");
    return std::invoke(function, args...);
  }
}

/// Stands for a tensor argument, whose memory is not the recomputation's to keep.
struct InputIndex {
  size_t index;
};

template <class Arg>
auto set_aside(const Arg& argument, std::vector<torch::Tensor>& inputs) {
  if constexpr (std::same_as<Arg, torch::Tensor>) {
    inputs.push_back(argument);
    return InputIndex{inputs.size() - 1};
  } else {
    return argument;
  }
}

template <class Kept>
auto put_back(const Kept& kept, std::span<const torch::Tensor> inputs) {
  if constexpr (std::same_as<Kept, InputIndex>) {
    return inputs[kept.index];
  } else {
    return kept;
  }
}

}  // namespace detail

/// Returns `function(args...)`, or `function->forward(args...)` for a module, but keeps none of the
/// activations in between. The backward pass calls a copy of `function` to compute them again.
///
/// That happens after training_step has returned, so a lambda must capture local variables by
/// value.
template <class Function, class... Args>
auto checkpoint_activations(Function function, Args... args) {
  std::vector<torch::Tensor> inputs;
  detail::Recomputation recompute = [function, ... kept = detail::set_aside(args, inputs)](
                                        [[maybe_unused]] std::span<const torch::Tensor> again) {
    detail::call_forward(function, detail::put_back(kept, again)...);
  };
  using Result = decltype(detail::call_forward(function, args...));
  static_assert(!std::is_void_v<Result>, "checkpoint_activations: the function returns nothing");
  std::optional<Result> result;
  detail::run_checkpointed(
      inputs,
      [&] { result.emplace(detail::call_forward(std::move(function), std::move(args)...)); },
      std::move(recompute));
  return std::move(*result);
}

}  // namespace fulgur
