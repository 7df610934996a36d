// Fulgur's own CPU kernels, as the rest of the library sees them.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <memory>
#include <span>

namespace fulgur::detail::kernels {

/// One operator, or several fused ones, prepared for fixed types, sizes and strides.
class Kernel {
 public:
  virtual ~Kernel() = default;

  /// `pointers` has the first element of each defined tensor: those among the arguments in order,
  /// with lists flattened, and then the results. An in-place operator's `self` is thus there twice.
  /// `numbers` has each argument that the schema calls a Scalar and that is not None.
  ///
  /// False if the values are ones that LibTorch refuses, such as an index out of range. No argument
  /// has been changed then, and LibTorch's kernel gives the error.
  virtual bool run(void* const* pointers, const double* numbers) const = 0;

  /// False for a pointer that needs no memory, such as one to a value between fused kernels.
  virtual bool uses(int /*pointer*/) const { return true; }
  /// Whether `result` may point to the elements of `input`, which are then lost.
  virtual bool may_overwrite(int /*input*/, int /*result*/) const { return false; }
};

using KernelPtr = std::shared_ptr<const Kernel>;

/// Whether `prepare` can give a kernel for any call of this operator.
bool has_kernel(const c10::OperatorHandle& op);

/// A kernel with the bits of this call, which has just been made on this thread and gave `results`.
/// Null where LibTorch's kernel must serve. It keeps no tensor, and depends on no tensor's values.
/// Unless the operator is `pow` or one that selects a kernel by a Scalar, it serves any `numbers`.
KernelPtr prepare(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments,
                  c10::ArrayRef<c10::IValue> results);

/// How two kernels that run one after the other are connected.
struct Joint {
  /// The pointers of both are numbered together, the first's first. Each gets the lowest number of
  /// a pointer to the same elements: with the same address, type, sizes and strides, or contiguous
  /// both and only of other sizes. Apart from those, nothing that either kernel writes overlaps
  /// anything that the other touches.
  std::span<const int> same_as;
  /// Pointers whose memory nothing reads afterwards, so that writing it can be left out.
  std::span<const int> unneeded;
};

/// One kernel with the bits of both, which takes the first's pointers and numbers and then the
/// second's. Null if they cannot be fused, or if that gains nothing. It never returns false.
KernelPtr fuse(const KernelPtr& first, const KernelPtr& second, const Joint& joint);

/// Whether the build has the kernels, and FULGUR_KERNELS=0 has not turned them off.
bool available();

/// Whether this thread's operators use the kernels.
bool enabled();

/// While it lives, this thread's operators use the kernels beneath autograd, or do not.
class Scope {
 public:
  explicit Scope(bool enable);
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope();

 private:
  bool enabled_before_;
};

}  // namespace fulgur::detail::kernels
