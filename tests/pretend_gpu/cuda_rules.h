// Where CUDA's kernels differ from the CPU's, which compute in their place.
#pragma once

#include <ATen/core/function_schema.h>

#include <functional>
#include <span>

namespace pretend_gpu {

/// CUDA rounds a 0-dim tensor to the narrow type of the tensor that it scales.
void round_factor(std::string_view name, std::span<c10::IValue> arguments);

/// CUDA's fused SGD computes in float32, and the CPU's has been wrong in half precision. This puts
/// float32 copies in place of such tensors, and returns what writes the results back.
std::function<void()> widen_for_sgd(std::string_view name, std::span<c10::IValue> arguments);

/// One, or one for each tensor of a list whose types or layouts differ. Throws for lists that CUDA
/// refuses or gets wrong.
size_t launches_of(const c10::FunctionSchema& schema, std::span<const c10::IValue> arguments);

}  // namespace pretend_gpu
