#pragma once

#include <torch/nn/module.h>

#include <string>
#include <unordered_map>
#include <vector>

namespace fulgur::detail::onnx {

/// The tensors that a graph stores: a module's weights, and the constants of all its recordings.
class StoredTensors {
 public:
  explicit StoredTensors(const torch::nn::Module& module);

  /// The first name of the parameter or buffer that has these very elements, or null.
  const std::string* weight_name(const at::Tensor& tensor) const;
  /// A copy, which is one tensor for equal values.
  at::Tensor constant(const at::Tensor& tensor);

 private:
  std::unordered_map<const c10::StorageImpl*, std::vector<std::pair<std::string, at::Tensor>>>
      weights_;
  std::vector<at::Tensor> constants_;
};

}  // namespace fulgur::detail::onnx
