#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

namespace pretend_gpu {

/// Checks the arguments' devices as CUDA's kernels do, and lets the CPU's kernel compute.
void launch(const c10::OperatorHandle& op, torch::jit::Stack* stack);

}  // namespace pretend_gpu
