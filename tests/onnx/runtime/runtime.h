// ONNX's checker and ONNX Runtime, behind a header that needs neither.
#pragma once

#include <torch/types.h>

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

namespace support {

/// A file that has passed ONNX's full check, loaded into ONNX Runtime with its default settings.
class OnnxModel {
 public:
  explicit OnnxModel(const std::filesystem::path& path);
  ~OnnxModel();

  std::vector<torch::Tensor> run(const std::vector<torch::Tensor>& given) const;

  /// Such as "tokens[batch, 8]".
  std::vector<std::string> inputs, outputs;
  std::vector<std::string> initializers, operators;
  std::string description;

 private:
  struct Session;
  std::unique_ptr<Session> session_;
};

/// The largest absolute difference; infinite if the tensors differ in number, shape or type.
double largest_difference(const std::vector<torch::Tensor>& a, const std::vector<torch::Tensor>& b);

}  // namespace support
