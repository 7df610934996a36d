#include "onnx/runtime/runtime.h"

#include <fmt/ranges.h>
#include <onnx/checker.h>
#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <fstream>

namespace support {

namespace {

using TypePair = std::pair<torch::ScalarType, ONNXTensorElementDataType>;
constexpr TypePair types[] = {{torch::kFloat, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT},
                              {torch::kDouble, ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE},
                              {torch::kHalf, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16},
                              {torch::kLong, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64},
                              {torch::kInt, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32},
                              {torch::kByte, ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8},
                              {torch::kBool, ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL}};

std::string declaration(const onnx::ValueInfoProto& value) {
  std::vector<std::string> dims;
  for (const auto& dim : value.type().tensor_type().shape().dim()) {
    dims.push_back(dim.has_dim_param() ? dim.dim_param() : std::to_string(dim.dim_value()));
  }
  return fmt::format("{}[{}]", value.name(), fmt::join(dims, ", "));
}

std::vector<const char*> pointers_to(const std::vector<std::string>& names) {
  std::vector<const char*> pointers(names.size());
  std::ranges::transform(names, pointers.begin(), &std::string::c_str);
  return pointers;
}

}  // namespace

struct OnnxModel::Session {
  Ort::Session session;
};

OnnxModel::OnnxModel(const std::filesystem::path& path) {
  // The full check of a path would write inferred shapes back to the file.
  onnx::checker::check_model(path.string());
  onnx::ModelProto model;
  std::ifstream file(path, std::ios::binary);
  if (!model.ParseFromIstream(&file)) throw std::runtime_error("cannot parse " + path.string());
  if (!std::filesystem::exists(path.string() + ".data")) onnx::checker::check_model(model, true);
  for (const auto& input : model.graph().input()) inputs.push_back(declaration(input));
  for (const auto& output : model.graph().output()) outputs.push_back(declaration(output));
  for (const auto& tensor : model.graph().initializer()) initializers.push_back(tensor.name());
  for (const auto& node : model.graph().node()) operators.push_back(node.op_type());
  description = model.doc_string();

  static const Ort::Env environment(ORT_LOGGING_LEVEL_WARNING);
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(1);
  session_ = std::make_unique<Session>(Ort::Session(environment, path.c_str(), options));
}

OnnxModel::~OnnxModel() = default;

std::vector<torch::Tensor> OnnxModel::run(const std::vector<torch::Tensor>& given) const {
  const auto memory = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeCPU);
  std::vector<torch::Tensor> packed;
  std::vector<Ort::Value> values;
  for (const torch::Tensor& input : given) {
    const torch::Tensor& tensor = packed.emplace_back(input.contiguous());
    values.push_back(Ort::Value::CreateTensor(
        memory, tensor.data_ptr(), tensor.nbytes(), tensor.sizes().data(), tensor.dim(),
        std::ranges::find(types, tensor.scalar_type(), &TypePair::first)->second));
  }
  Ort::Session& session = session_->session;
  const std::vector<std::string> in = session.GetInputNames(), out = session.GetOutputNames();
  std::vector<torch::Tensor> results;
  for (Ort::Value& value : session.Run({}, pointers_to(in).data(), values.data(), values.size(),
                                       pointers_to(out).data(), out.size())) {
    const auto info = value.GetTensorTypeAndShapeInfo();
    const auto type = std::ranges::find(types, info.GetElementType(), &TypePair::second)->first;
    results.push_back(
        torch::from_blob(value.GetTensorMutableRawData(), info.GetShape(), type).clone());
  }
  return results;
}

double largest_difference(const std::vector<torch::Tensor>& a,
                          const std::vector<torch::Tensor>& b) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  double largest = a.size() == b.size() ? 0 : infinity;
  for (size_t i = 0; i < std::min(a.size(), b.size()); ++i) {
    if (a[i].sizes() != b[i].sizes() || a[i].dtype() != b[i].dtype()) return infinity;
    if (a[i].numel() == 0) continue;
    const torch::Tensor x = a[i].to(torch::kDouble), y = b[i].to(torch::kDouble);
    const torch::Tensor gaps = (x - y).abs().masked_fill((x == y) | (x.isnan() & y.isnan()), 0);
    largest = std::max(largest, gaps.nan_to_num(infinity, infinity).max().item<double>());
  }
  return largest;
}

}  // namespace support
