// Gives the device its kernels.
#include <ATen/ATen.h>
#include <ATen/EmptyTensor.h>
#include <torch/library.h>

#include <set>

#include "pretend_gpu/counts.h"
#include "pretend_gpu/launch.h"
#include "pretend_gpu/memory.h"

namespace pretend_gpu {

namespace {

using at::Tensor;

constexpr c10::DispatchKeySet cuda_keys(c10::DispatchKey::CUDA);

Tensor empty(c10::IntArrayRef sizes, std::optional<at::ScalarType> type,
             std::optional<at::Layout> /*layout*/, std::optional<at::Device> device,
             std::optional<bool> /*pinned*/, std::optional<at::MemoryFormat> format) {
  const c10::OptionalDeviceGuard guard(device);
  return at::detail::empty_generic(sizes, device_allocator(), cuda_keys,
                                   c10::dtype_or_default(type), format);
}

Tensor empty_strided(c10::IntArrayRef sizes, c10::IntArrayRef strides,
                     std::optional<at::ScalarType> type, std::optional<at::Layout> /*layout*/,
                     std::optional<at::Device> device, std::optional<bool> /*pinned*/) {
  const c10::OptionalDeviceGuard guard(device);
  return at::detail::empty_strided_generic(sizes, strides, device_allocator(), cuda_keys,
                                           c10::dtype_or_default(type));
}

Tensor& copy(Tensor& to, const Tensor& from, bool non_blocking) {
  count_launch("aten::copy_");
  if (to.is_cpu() != from.is_cpu() && !non_blocking)
    count_wait(to.is_cpu() ? "copy to the host" : "copy to the device");
  const auto readable = [](const Tensor& tensor) {
    return tensor.is_cpu() ? tensor : in_storage(tensor, on_host(tensor.storage()));
  };
  const at::DisableRecordFunctionGuard unobserved;
  Tensor target = readable(to);
  at::native::copy_(target, readable(from));
  return to;
}

/// The CPU's kernel takes no generator, and would draw from the host's.
std::tuple<Tensor, Tensor> dropout(const Tensor& input, double rate, std::optional<bool> training) {
  const double kept = training.value_or(true) ? 1 - rate : 1;
  const Tensor mask = at::empty_like(input, at::kBool).bernoulli_(kept);
  return {input * mask * (kept > 0 ? 1 / kept : 0), mask};
}

void change_metadata(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), stack);
}

bool touches_only_metadata(const c10::OperatorHandle& op) {
  const c10::FunctionSchema& schema = op.schema();
  const bool is_view =
      !schema.is_mutable() && !schema.returns().empty() && schema.returns()[0].alias_info();
  return is_view || schema.name() == "aten::set_" || schema.name() == "aten::is_set_to";
}

/// Those that are one kernel on a GPU, though LibTorch has only a composite for other devices.
bool is_one_kernel(const std::string& name) {
  return name.starts_with("aten::_foreach_") || name == "aten::convolution" ||
         name == "aten::convolution_backward";
}

torch::Library register_kernels() {
  torch::Library library(torch::Library::IMPL, "aten", c10::DispatchKey::CUDA, __FILE__, __LINE__);
  library.impl("empty.memory_format", empty);
  library.impl("empty_strided", empty_strided);
  library.impl("copy_", copy);
  library.impl("native_dropout", dropout);
  const std::set<std::string> done{"aten::empty.memory_format", "aten::empty_strided",
                                   "aten::copy_", "aten::native_dropout"};
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const std::optional<c10::OperatorHandle> op = dispatcher.findSchema(name);
    const std::string full = c10::toString(name);
    if (!op || !full.starts_with("aten::") || done.contains(full) ||
        !(op->hasKernelForDispatchKey(c10::DispatchKey::CPU) || is_one_kernel(name.name)))
      continue;
    library.impl(full.c_str(), touches_only_metadata(*op)
                                   ? torch::CppFunction::makeFromBoxedFunction<&change_metadata>()
                                   : torch::CppFunction::makeFromBoxedFunction<&launch>());
  }
  return library;
}

const torch::Library kernels = register_kernels();

}  // namespace

}  // namespace pretend_gpu
