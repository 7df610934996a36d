// Applies adapters in LibTorch's dispatcher, since a layer's forward cannot be overridden and other
// code may use its weight directly.
#pragma once

#include <ATen/core/ivalue.h>

namespace fulgur::detail {

/// From now on, ATen's operators apply the marks of their arguments. Calls without a marked tensor
/// are not affected.
void intercept_marked_tensors();

/// Whether a call with these arguments is going to be replaced by other calls.
bool is_adapted_call(c10::ArrayRef<const c10::IValue> arguments);

}  // namespace fulgur::detail
