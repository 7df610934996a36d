#pragma once

#include <span>
#include <vector>

#include "core/device_scalar.h"
#include "fulgur/core/tree.h"
#include "fulgur/optim/optimizers.h"

namespace fulgur::detail {

using Parameters = std::span<const torch::Tensor>;

bool is_finite(const torch::Tensor& tensor);

/// A gradient that was set by hand, or before the parameter was switched off, still counts.
inline bool is_frozen(const torch::Tensor& parameter) {
  return !parameter.requires_grad() && !parameter.grad().defined();
}

/// The first parameter whose gradient holds a NaN or an infinity, or null.
const torch::Tensor* find_non_finite_gradient(Parameters parameters);

/// Reads a flag from the device. An undefined one is not set.
bool is_set(const torch::Tensor& flag);

/// The largest absolute value in the gradients, or NaN. It stays on the device.
DeviceScalar largest_gradient(Parameters parameters, torch::Device device);
/// These two leave their answer on the device, as a flag.
torch::Tensor has_non_finite(const std::vector<torch::Tensor>& tensors, torch::Device device);
torch::Tensor has_non_finite_gradient(Parameters parameters, torch::Device device);

void divide_gradients(Parameters parameters, const DeviceScalar& divisor);

/// The norm of all gradients, for ones whose squares overflow their own type.
double gradient_norm_in_float64(Parameters parameters);

void clip_gradients(Parameters parameters, const Clipping& clipping);

}  // namespace fulgur::detail
