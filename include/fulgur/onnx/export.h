#pragma once

#include <torch/nn/module.h>

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "fulgur/core/options.h"
#include "fulgur/core/tree.h"
#include "fulgur/onnx/detail/call_forward.h"

namespace fulgur {

/// An axis of the inputs whose size may differ from the example's.
struct DynamicAxis {
  FULGUR_OPTIONS;
  int64_t axis = 0;
  /// An input's name. If empty, every input that has such an axis.
  std::string input{};
  /// The graph refuses sizes outside the range, and the module is not tried at them.
  std::optional<int64_t> max{};
  std::optional<int64_t> min{};
  /// Axes with one name have one size.
  std::string name{};
};

struct OnnxOptions {
  FULGUR_OPTIONS;
  /// The dynamic axis "batch" of the first input, and of the others that have its size there.
  std::optional<int64_t> batch_axis = 0;
  std::vector<DynamicAxis> dynamic_axes{};
  /// One for each tensor. By default a dictionary's keys, or "input", "input_0" and so on.
  std::vector<std::string> input_names{};
  std::vector<std::string> output_names{};
};

/// Writes what `forward` computes in eval mode as an ONNX model. It calls `forward` many times,
/// at several sizes of each dynamic axis, and throws if no single graph is right for them all.
void export_onnx(torch::nn::Module& module, const std::function<Tree(const Tree&)>& forward,
                 const Tree& inputs, const std::filesystem::path& path,
                 const OnnxOptions& options = {});

/// The same for the `forward` of a module, or of a holder of or pointer to one.
template <class Model>
void export_onnx(Model&& model, const Tree& inputs, const std::filesystem::path& path,
                 const OnnxOptions& options = {}) {
  auto& module = detail::module_in(model);
  const auto forward = [&](const Tree& given) { return detail::call_forward(module, given); };
  export_onnx(module, forward, inputs, path, options);
}

}  // namespace fulgur
