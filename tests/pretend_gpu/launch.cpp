#include "pretend_gpu/launch.h"

#include <ATen/Context.h>

#include <algorithm>

#include "pretend_gpu/counts.h"
#include "pretend_gpu/cuda_rules.h"
#include "pretend_gpu/memory.h"

namespace pretend_gpu {

namespace {

using at::Tensor;

c10::IValue map_tensors(const c10::IValue& value, c10::function_ref<Tensor(const Tensor&)> map) {
  if (value.isTensor()) return value.toTensor().defined() ? map(value.toTensor()) : value;
  if (!value.isTensorList() && !value.isOptionalTensorList()) return value;
  c10::impl::GenericList mapped(value.toList().elementType());
  for (const c10::IValue& item : value.toListRef()) mapped.push_back(map_tensors(item, map));
  return mapped;
}

class Launch {
 public:
  explicit Launch(const std::string& name)
      : name_(name),
        indexes_(name == "aten::index" || name.find("index_put") != std::string::npos) {}

  c10::Device device() const {
    return device_.value_or(c10::impl::getDeviceGuardImpl(c10::kCUDA)->getDevice());
  }
  /// The host must learn how many elements a mask selects, unless all get one number from it.
  bool indexes_by_mask() const {
    return indexes_ && !has_host_number_ && !twins_.empty() &&
           std::any_of(twins_.begin() + 1, twins_.end(),
                       [](const Twin& twin) { return twin.on_host.scalar_type() == at::kBool; });
  }

  Tensor lower(const Tensor& tensor, bool is_written) {
    if (tensor.is_cpu()) {
      TORCH_CHECK(!is_written, "Expected all tensors to be on the same device, but ", name_,
                  " would write a GPU's result to the cpu");
      has_host_number_ = has_host_number_ || (tensor.dim() == 0 && name_ != "aten::index");
      TORCH_CHECK(tensor.dim() == 0 || (indexes_ && device_),
                  "Expected all tensors to be on the same device, but found cuda and cpu in ",
                  name_);
      if (tensor.dim() > 0) count_wait(name_);
      return tensor;
    }
    TORCH_CHECK(tensor.device() == device_.value_or(tensor.device()),
                "Expected all tensors to be on the same device, but found two GPUs in ", name_);
    device_ = tensor.device();
    c10::Storage storage;
    for (const Twin& twin : twins_) {
      if (twin.on_device.is_same(tensor)) return twin.on_host;
      if (twin.on_device.is_alias_of(tensor)) storage = twin.on_host.storage();
    }
    const Tensor lowered = in_storage(tensor, storage ? storage : on_host(tensor.storage()));
    twins_.push_back({.on_device = tensor, .on_host = lowered, .data = lowered.storage().data()});
    return lowered;
  }

  /// The kernel may have resized what it wrote to.
  void follow_changes() const {
    for (const auto& [theirs, ours, data] : twins_) {
      if (ours.storage().data() != data) {
        theirs.storage().set_data_ptr_noswap(on_device(ours.storage(), device()));
        theirs.storage().set_nbytes(ours.storage().nbytes());
      }
      if (theirs.sizes() != ours.sizes() || theirs.strides() != ours.strides()) {
        theirs.unsafeGetTensorImpl()->set_sizes_and_strides(ours.sizes(), ours.strides(),
                                                            ours.storage_offset());
      }
    }
  }

  Tensor raise(const Tensor& result) const {
    for (const Twin& twin : twins_) {
      if (twin.on_host.is_same(result)) return twin.on_device;
      if (twin.on_host.is_alias_of(result)) return in_storage(result, twin.on_device.storage());
    }
    return in_storage(result, {c10::Storage::use_byte_size_t(), result.storage().nbytes(),
                               on_device(result.storage(), device()), device_allocator(),
                               /*resizable=*/true});
  }

 private:
  struct Twin {
    Tensor on_device;
    Tensor on_host;
    const void* data;
  };

  const std::string& name_;
  bool indexes_;
  bool has_host_number_ = false;
  std::optional<c10::Device> device_;
  std::vector<Twin> twins_;
};

}  // namespace

void launch(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::FunctionSchema& schema = op.schema();
  Launch call(schema.name());
  const std::span arguments = std::span(*stack).last(schema.arguments().size());
  const size_t launches = launches_of(schema, arguments);
  round_factor(schema.name(), arguments);
  for (size_t i = 0; i < arguments.size(); ++i) {
    c10::IValue& value = arguments[i];
    const c10::AliasInfo* alias = schema.arguments()[i].alias_info();
    const bool is_written = alias != nullptr && alias->isWrite();
    value =
        map_tensors(value, [&](const Tensor& tensor) { return call.lower(tensor, is_written); });
    if (value.isDevice()) value = c10::Device(c10::kCPU);
    if (schema.arguments()[i].name() != "generator") continue;
    const at::Generator& own = at::globalContext().defaultGenerator(call.device());
    TORCH_CHECK(value.isNone() || value.toGenerator() == own,
                "Expected a 'cuda' device type for generator but found 'cpu'");
    value = own;
  }
  for (size_t i = 0; i < launches; ++i) count_launch(schema.name());
  if (call.indexes_by_mask() || op.hasTag(at::Tag::data_dependent_output) ||
      (op.hasTag(at::Tag::dynamic_output_shape) && schema.name() != "aten::index"))
    count_wait(schema.name());
  {
    const c10::impl::ExcludeDispatchKeyGuard plain(
        c10::autograd_dispatch_keyset_with_ADInplaceOrView | c10::autocast_dispatch_keyset);
    // What the CPU's kernel calls is no part of the program, and no observer may see it.
    const at::DisableRecordFunctionGuard unobserved;
    const c10::impl::ForceDispatchKeyGuard no_modes(
        c10::default_included_set, c10::impl::tls_local_dispatch_key_set().excluded_);
    const auto write_back = widen_for_sgd(schema.name(), arguments);
    op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), stack);
    write_back();
  }
  call.follow_changes();
  for (c10::IValue& value : std::span(*stack).last(schema.returns().size()))
    value = map_tensors(value, [&](const Tensor& result) { return call.raise(result); });
}

}  // namespace pretend_gpu
