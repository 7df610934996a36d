#include "onnx/record/stored_tensors.h"

#include "core/tensors.h"

namespace fulgur::detail::onnx {

StoredTensors::StoredTensors(const torch::nn::Module& module) {
  for (const auto& tensors : {module.named_parameters(), module.named_buffers()}) {
    for (const auto& named : tensors) {
      const at::Tensor& tensor = named.value();
      if (!tensor.defined() || !tensor.has_storage()) continue;
      weights_[tensor.storage().unsafeGetStorageImpl()].emplace_back(named.key(), tensor);
    }
  }
}

const std::string* StoredTensors::weight_name(const at::Tensor& tensor) const {
  const auto sharing = weights_.find(tensor.storage().unsafeGetStorageImpl());
  if (sharing == weights_.end()) return nullptr;
  for (const auto& [name, weight] : sharing->second) {
    if (weight.sizes() == tensor.sizes() && weight.strides() == tensor.strides() &&
        weight.storage_offset() == tensor.storage_offset() && weight.dtype() == tensor.dtype()) {
      return &name;
    }
  }
  return nullptr;
}

at::Tensor StoredTensors::constant(const at::Tensor& tensor) {
  for (const at::Tensor& known : constants_) {
    if (identical(known, tensor)) return known;
  }
  return constants_.emplace_back(packed(tensor).clone());
}

void StoredTensors::mark_input_dependent(const at::Tensor& tensor) {
  const c10::Storage& storage = tensor.storage();
  input_dependent_.try_emplace(storage.unsafeGetStorageImpl(), storage.getWeakStorageImpl());
}

bool StoredTensors::is_input_dependent(const at::Tensor& tensor) const {
  return tensor.has_storage() && input_dependent_.contains(tensor.storage().unsafeGetStorageImpl());
}

void StoredTensors::forget_freed_memory() {
  std::erase_if(input_dependent_, [](const auto& entry) { return entry.second.expired(); });
}

}  // namespace fulgur::detail::onnx
