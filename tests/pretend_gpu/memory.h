// The device's memory is the host's, under addresses at which the host crashes.
#pragma once

#include <ATen/core/Tensor.h>

namespace pretend_gpu {

c10::Allocator* device_allocator();

/// The same memory, as the host can read it.
c10::Storage on_host(const c10::Storage& storage);
/// The same memory, as the device's.
c10::DataPtr on_device(const c10::Storage& storage, c10::Device device);

/// A tensor like this one, in another storage.
at::Tensor in_storage(const at::Tensor& tensor, c10::Storage storage);

}  // namespace pretend_gpu
