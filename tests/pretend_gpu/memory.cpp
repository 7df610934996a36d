#include "pretend_gpu/memory.h"

#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <bit>
#include <cstring>

namespace pretend_gpu {

namespace {

/// No address of a process has this bit.
constexpr uintptr_t device_bit = uintptr_t{1} << 55U;

void* on_other_side(const void* data) {
  return data ? std::bit_cast<void*>(std::bit_cast<uintptr_t>(data) ^ device_bit) : nullptr;
}

c10::DataPtr borrow(const c10::Storage& storage, c10::Device device) {
  return {on_other_side(storage.data()), new c10::Storage(storage),
          [](void* owner) { delete static_cast<c10::Storage*>(owner); }, device};
}

struct DeviceAllocator final : c10::Allocator {
  c10::DataPtr allocate(size_t bytes) override {
    return borrow({c10::Storage::use_byte_size_t(), static_cast<int64_t>(bytes),
                   c10::GetDefaultCPUAllocator()},
                  c10::impl::getDeviceGuardImpl(c10::kCUDA)->getDevice());
  }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    std::memcpy(on_other_side(to), on_other_side(from), bytes);
  }
};

}  // namespace

c10::Allocator* device_allocator() {
  static auto* const allocator = new DeviceAllocator;
  return allocator;
}

c10::Storage on_host(const c10::Storage& storage) {
  return {c10::Storage::use_byte_size_t(), storage.nbytes(), borrow(storage, c10::kCPU),
          c10::GetDefaultCPUAllocator(), /*resizable=*/true};
}

c10::DataPtr on_device(const c10::Storage& storage, c10::Device device) {
  return borrow(storage, device);
}

at::Tensor in_storage(const at::Tensor& tensor, c10::Storage storage) {
  const c10::DispatchKey key =
      storage.device().is_cpu() ? c10::DispatchKey::CPU : c10::DispatchKey::CUDA;
  at::Tensor result = at::detail::make_tensor<c10::TensorImpl>(
      std::move(storage), c10::DispatchKeySet(key), tensor.dtype());
  result.unsafeGetTensorImpl()->set_sizes_and_strides(tensor.sizes(), tensor.strides(),
                                                      tensor.storage_offset());
  result._set_conj(tensor.is_conj());
  result._set_neg(tensor.is_neg());
  return result;
}

}  // namespace pretend_gpu
