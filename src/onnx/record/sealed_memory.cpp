#include "onnx/record/sealed_memory.h"

#include <string_view>

namespace fulgur::detail::onnx {

namespace {

constexpr const char* sealed_message = "export_onnx is recording this tensor";

template <class Storage>
void switch_access(Storage& storage, at::DataPtr& hidden, bool closed) {
  if constexpr (requires { storage.clear_data_ptr_access_error_msg_(); }) {
    if (closed) {
      storage.release_data_and_set_meta_custom_data_ptr_error_msg_(sealed_message);
    } else {
      storage.clear_data_ptr_access_error_msg_();
    }
  } else {
    // Older versions of LibTorch cannot lift that error, but they check for missing memory.
    hidden =
        storage.set_data_ptr(closed ? at::DataPtr(nullptr, storage.device()) : std::move(hidden));
  }
}

}  // namespace

SealedMemory::~SealedMemory() {
  for (auto& entry : seals_) set_closed(entry.second, false);
}

void SealedMemory::set_closed(Seal& seal, bool closed) {
  if (std::exchange(seal.closed, closed) == closed) return;
  if (const auto storage = seal.storage.lock()) switch_access(*storage, seal.hidden, closed);
}

void SealedMemory::add(const at::Tensor& tensor) {
  const c10::Storage& storage = tensor.storage();
  const auto [entry, is_new] = seals_.try_emplace(storage.unsafeGetStorageImpl(),
                                                  Seal{.storage = storage.getWeakStorageImpl()});
  if (is_new) set_closed(entry->second, true);
}

bool SealedMemory::contains(const at::Tensor& tensor) const {
  return tensor.has_storage() && seals_.contains(tensor.storage().unsafeGetStorageImpl());
}

bool SealedMemory::caused(const std::exception& error) {
  const std::string_view text = error.what();
  return text.find(sealed_message) != std::string_view::npos ||
         text.find("its data is not allocated yet") != std::string_view::npos;
}

SealedMemory::Access::Access(SealedMemory& memory, const std::vector<at::Tensor>& tensors)
    : memory_(memory) {
  for (const at::Tensor& tensor : tensors) {
    if (!memory.contains(tensor)) continue;
    opened_.push_back(tensor.storage());
    set_closed(memory.seals_.at(opened_.back().unsafeGetStorageImpl()), false);
  }
}

SealedMemory::Access::~Access() {
  for (const c10::Storage& storage : opened_) {
    set_closed(memory_.seals_.find(storage.unsafeGetStorageImpl())->second, true);
  }
}

}  // namespace fulgur::detail::onnx
