#include "kernels/dispatch/call.h"

#include <ATen/EmptyTensor.h>

#include "core/block_cache.h"

namespace fulgur::detail::kernels {

namespace {

bool is_scalar_type(const c10::Type& type) {
  const auto* optional = type.castRaw<c10::OptionalType>();
  return (optional ? optional->getElementType()->kind() : type.kind()) == c10::TypeKind::NumberType;
}

}  // namespace

bool is_plain_cpu_tensor(const at::Tensor& tensor) {
  // Any other key means another device or layout, a lazy negation, names or a subclass.
  constexpr c10::DispatchKeySet plain({c10::DispatchKey::CPU, c10::DispatchKey::AutogradCPU,
                                       c10::DispatchKey::ADInplaceOrView,
                                       c10::DispatchKey::AutocastCPU});
  const c10::DispatchKeySet keys = tensor.key_set();
  return (keys | plain) == plain && keys.has(c10::DispatchKey::CPU) && tensor.has_storage() &&
         tensor.numel() > 0 && tensor.dim() <= most_axes && tensor.storage().data() != nullptr;
}

Call::Call(const c10::FunctionSchema& schema, c10::ArrayRef<c10::IValue> arguments,
           c10::ArrayRef<c10::IValue> results)
    : in_place_(schema.is_mutable()), has_been_made_(true), results_(results) {
  for (size_t i = 0; i < arguments.size(); ++i) {
    add_boxed(arguments[i], *schema.arguments()[i].type());
  }
  for (const c10::IValue& result : results) {
    if (result.isTensor() && result.toTensor().defined()) {
      ordinary_ = ordinary_ && is_plain_cpu_tensor(result.toTensor());
    }
  }
}

void Call::add_boxed(const c10::IValue& value, const c10::Type& type) {
  if (value.isNone()) {
    arguments_.emplace_back();
  } else if (value.isTensor()) {
    add(value.toTensor());
  } else if (is_scalar_type(type)) {
    add(value.toScalar());
  } else if (value.isInt()) {
    add(value.toInt());
  } else if (value.isBool()) {
    add(value.toBool());
  } else if (value.isDouble()) {
    add(value.toDouble());
  } else if (value.isString()) {
    add(std::string_view(value.toStringRef()));
  } else if (value.isIntList()) {
    add(c10::IntArrayRef(lists_.emplace_back(value.toIntVector())));
  } else if (value.isBoolList()) {
    int64_t mask = 0;
    for (int bit = 0; const c10::IValue& flag : value.toListRef()) {
      mask |= int64_t{flag.toBool()} << bit++;
    }
    add(mask);
  } else if (value.isList()) {
    Argument& list = add_other();
    list.kind = Argument::Kind::tensors;
    list.slot = pointer_count();
    for (const c10::IValue& item : value.toListRef()) {
      ordinary_ = ordinary_ && item.isTensor() && item.toTensor().defined();
      if (ordinary_) ordinary_ = is_plain_cpu_tensor(*note(item.toTensor()).tensor);
      ++list.integer;
    }
  } else {
    add_other();
  }
}

Argument& Call::add_other() {
  Argument& argument = arguments_.emplace_back();
  argument.kind = Argument::Kind::other;
  return argument;
}

Argument Call::note(const at::Tensor& tensor) {
  Argument argument;
  argument.kind = Argument::Kind::tensor;
  argument.slot = pointer_count();
  argument.tensor = &tensor;
  tensors_.push_back(&tensor);
  return argument;
}

void Call::add(const at::Tensor& tensor) {
  if (!tensor.defined()) {
    arguments_.emplace_back();
    return;
  }
  ordinary_ = ordinary_ && is_plain_cpu_tensor(tensor);
  arguments_.push_back(note(tensor));
}

void Call::add(const at::Scalar& scalar) {
  Argument& argument = add_other();
  if (scalar.isComplex() || scalar.isSymbolic()) {
    ordinary_ = false;
    return;
  }
  argument.kind = Argument::Kind::number;
  argument.slot = number_count();
  argument.real = scalar.toDouble();
  argument.integer = static_cast<int64_t>(scalar.type());
  numbers_.push_back(argument.real);
  ordinary_ = ordinary_ && fits_float(argument.real);
}

void Call::add(int64_t integer) { add_other().integer = integer; }

void Call::add(double real) { add_other().real = real; }

void Call::add(const c10::SymInt& integer) {
  ordinary_ = ordinary_ && !integer.is_symbolic();
  add(integer.maybe_as_int().value_or(0));
}

void Call::add(c10::IntArrayRef integers) { add_other().integers = integers; }

void Call::add(c10::SymIntArrayRef integers) {
  const auto concrete = c10::asIntArrayRefSlowOpt(integers);
  ordinary_ = ordinary_ && concrete.has_value();
  add(concrete.value_or(c10::IntArrayRef()));
}

void Call::add(at::OptionalIntArrayRef integers) {
  if (integers.has_value()) return add(*integers);
  arguments_.emplace_back();
}

void Call::add(at::OptionalSymIntArrayRef integers) {
  if (integers.has_value()) return add(*integers);
  arguments_.emplace_back();
}

void Call::add(std::string_view text) { add_other().text = text; }

void Call::add(std::array<bool, 3> mask) {
  add(int64_t{mask[0]} | int64_t{mask[1]} << 1 | int64_t{mask[2]} << 2);
}

Argument Call::result() { return note(results_[result_count_++].toTensor()); }

Argument Call::allocate(c10::IntArrayRef sizes, at::ScalarType type) {
  if (has_been_made_) return result();
  return note(allocated_[result_count_++] = at::detail::empty_generic(
                  sizes, kernel_allocator(), c10::DispatchKeySet(c10::DispatchKey::CPU), type,
                  std::nullopt));
}

Argument Call::allocate(c10::IntArrayRef sizes, c10::IntArrayRef strides, at::ScalarType type) {
  if (has_been_made_) return result();
  return note(
      allocated_[result_count_++] = at::detail::empty_strided_generic(
          sizes, strides, kernel_allocator(), c10::DispatchKeySet(c10::DispatchKey::CPU), type));
}

Argument Call::reuse_self() {
  if (has_been_made_) return result();
  tensor(0).mutable_data_ptr();  // A copy-on-write tensor gets its own memory.
  ++result_count_;
  return note(tensor(0));
}

void Call::keep(std::unique_ptr<const Kernel> kernel) { kernel_ = std::move(kernel); }

void Call::run_now(const Kernel& kernel) {
  c10::SmallVector<void*, 16> pointers;
  for (const at::Tensor* each : tensors_) {
    pointers.push_back(const_cast<void*>(each->const_data_ptr()));
  }
  has_run_ = kernel.run(pointers.data(), numbers_.data());
}

}  // namespace fulgur::detail::kernels
