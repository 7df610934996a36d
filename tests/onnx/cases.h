// Exports a function of tensors, and compares ONNX Runtime with it at other sizes.
#pragma once

#include <fulgur/onnx.h>

#include <source_location>

#include "onnx/runtime/runtime.h"
#include "support/support.h"

namespace onnx_cases {

using torch::Tensor;
using Tensors = std::vector<Tensor>;

/// In a shape, the dynamic axes.
enum : int64_t { batch = -1, length = -2, width = -3 };

struct Input {
  Input(std::initializer_list<int64_t> sizes) : shape(sizes) {}

  std::vector<int64_t> shape;
  /// If not 0, the input holds integers below it.
  int64_t vocabulary = 0;
};

Input tokens(Input input, int64_t vocabulary);

using Function = std::function<Tensors(const Tensors&)>;

struct Case {
  template <class F>
  Case(std::vector<Input> given, F call,
       std::source_location place = std::source_location::current())
      : inputs(std::move(given)), line(place) {
    function = [call](const Tensors& x) mutable -> Tensors {
      if constexpr (std::is_invocable_v<F, Tensor>) {
        return as_tensors(call(x[0]));
      } else if constexpr (std::is_invocable_v<F, Tensor, Tensor>) {
        return as_tensors(call(x[0], x[1]));
      } else {
        return as_tensors(call(x[0], x[1], x[2]));
      }
    };
  }

  static Tensors as_tensors(const Tensor& tensor) { return {tensor}; }
  static Tensors as_tensors(const Tensors& tensors) { return tensors; }
  static Tensors as_tensors(const std::tuple<Tensor, Tensor>& pair) {
    return {std::get<0>(pair), std::get<1>(pair)};
  }

  std::vector<Input> inputs;
  Function function;
  std::source_location line;
};

/// A layer of one argument, in eval mode and with weights and statistics that are not the defaults.
std::function<Tensor(Tensor)> layer(torch::nn::AnyModule module);
template <class Holder>
std::function<Tensor(Tensor)> layer(Holder holder) {
  return layer(torch::nn::AnyModule(std::move(holder)));
}

void expect_agreement(const std::vector<Case>& cases);
/// The error of the export, which must leave no file.
std::string refusal_of(const Case& refused);

}  // namespace onnx_cases
