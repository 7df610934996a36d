#include "optim/gradients.h"

#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

#include "core/tensor_lists.h"
#include "core/tensors.h"
#include "optim/flat_gradients.h"
#include "optim/writable_gradient.h"

namespace fulgur::detail {

namespace {

/// One pass without branches or temporaries; isfinite().all() takes several of each.
[[gnu::target_clones("avx2", "default")]] bool floats_are_finite(const float* values,
                                                                 int64_t count) {
  constexpr uint32_t exponent = 0x7F800000;
  uint32_t highest = 0;
  for (int64_t i = 0; i < count; ++i) {
    highest = std::max(highest, std::bit_cast<uint32_t>(values[i]) & exponent);
  }
  return highest != exponent;
}

/// The stored values of a dense or sparse gradient, which writes go through to.
torch::Tensor gradient_values(const torch::Tensor& parameter) {
  torch::Tensor& gradient = writable_gradient(parameter);
  if (!gradient.is_sparse()) return gradient;
  gradient = gradient.coalesce();
  return gradient._values();
}

std::vector<torch::Tensor> writable_gradients(Parameters parameters) {
  std::vector<torch::Tensor> gradients;
  for (const torch::Tensor& parameter : parameters) {
    if (parameter.grad().defined()) gradients.push_back(writable_gradient(parameter));
  }
  return gradients;
}

/// Whether a GPU's kernels for lists serve, which take one launch for many tensors.
bool take_one_launch(const std::vector<torch::Tensor>& tensors) {
  return !tensors.empty() && std::ranges::all_of(tensors, [](const torch::Tensor& tensor) {
    return tensor.is_cuda() && tensor.layout() == at::kStrided && !tensor.is_complex();
  });
}

void divide_on_device(const Tensors& gradients, const torch::Tensor& divisor) {
  Tensors listed;
  for (const torch::Tensor& gradient : gradients) {
    const torch::Tensor values = gradient.is_sparse() ? gradient._values() : gradient;
    if (values.layout() == at::kStrided) {
      listed.push_back(as_real(values));
    } else {
      values.div_(divisor);
    }
  }
  divide_in_lists(listed, divisor);
}

void clip_lists(const Tensors& gradients, const Clipping& clipping) {
  if (clipping.max_value) {
    for (const auto& [type, list] : by_type(gradients)) {
      at::_foreach_clamp_min_(list, -*clipping.max_value);
      at::_foreach_clamp_max_(list, *clipping.max_value);
    }
  } else {
    // In the gradients' own type the norm could overflow, and they would all become zero.
    const torch::Tensor norm = at::stack(norms_in_lists(gradients, 2, at::kDouble)).norm(2.0);
    divide_on_device(gradients, ((norm + 1e-6) / *clipping.max_norm).clamp_min(1.0));
  }
}

torch::Tensor largest_magnitude(const Tensors& tensors, torch::Device device) {
  Tensors dense;
  for (const torch::Tensor& tensor : tensors) {
    if (!tensor.defined()) continue;
    const torch::Tensor values = tensor.is_sparse() ? tensor._values() : tensor;
    if (values.numel() > 0) dense.push_back(values);
  }
  if (dense.empty()) return at::zeros({}, at::TensorOptions(device).dtype(at::kFloat));
  const at::NoGradGuard no_grad;
  return at::stack(norms_in_lists(dense, INFINITY, at::kFloat)).max().to(device);
}

Tensors gradients_of(Parameters parameters) {
  Tensors gradients;
  for (const torch::Tensor& parameter : parameters) gradients.push_back(parameter.grad());
  return gradients;
}

}  // namespace

bool is_finite(const torch::Tensor& tensor) {
  if (tensor.is_sparse()) return is_finite(tensor._values());
  if (tensor.layout() != at::kStrided) return is_finite(tensor.values());
  if (is_flat(tensor)) return floats_are_finite(tensor.const_data_ptr<float>(), tensor.numel());
  return at::isfinite(tensor).all().item<bool>();
}

const torch::Tensor* find_non_finite_gradient(Parameters parameters) {
  // The norm also overflows for large finite values, so the search has the last word.
  const auto flat = flat_gradients(parameters);
  if (flat && std::isfinite(kernels::squared_gradient_norm(*flat))) return nullptr;
  for (const torch::Tensor& parameter : parameters) {
    if (parameter.grad().defined() && !is_finite(parameter.grad())) return &parameter;
  }
  return nullptr;
}

bool is_set(const torch::Tensor& flag) { return flag.defined() && read_number(flag) != 0; }

DeviceScalar largest_gradient(Parameters parameters, torch::Device device) {
  return DeviceScalar(largest_magnitude(gradients_of(parameters), device));
}

torch::Tensor has_non_finite(const std::vector<torch::Tensor>& tensors, torch::Device device) {
  return largest_magnitude(tensors, device).lt(INFINITY).logical_not();
}

torch::Tensor has_non_finite_gradient(Parameters parameters, torch::Device device) {
  return has_non_finite(gradients_of(parameters), device);
}

void divide_gradients(Parameters parameters, const DeviceScalar& divisor) {
  if (divisor.is(1)) return;
  const at::NoGradGuard no_grad;
  const Tensors gradients = writable_gradients(parameters);
  if (gradients.empty()) return;
  if (divisor.is_on_device())
    return divide_on_device(gradients, divisor.on(gradients.front().device()));
  if (take_one_launch(gradients)) {
    for (const auto& [type, list] : by_type(gradients)) at::_foreach_div_(list, divisor.on_host());
  } else {
    for (const torch::Tensor& gradient : gradients) gradient.div_(divisor.on_host());
  }
}

double gradient_norm_in_float64(Parameters parameters) {
  double norm = 0;
  for (const torch::Tensor& parameter : parameters) {
    if (!parameter.grad().defined() || parameter.numel() == 0) continue;
    const torch::Tensor sizes = gradient_values(parameter).detach().abs().to(at::kDouble);
    norm = std::hypot(norm, read_number(sizes.norm()));
  }
  return norm;
}

void clip_gradients(Parameters parameters, const Clipping& clipping) {
  if (!clipping.max_norm && !clipping.max_value) return;
  if (const auto flat = flat_gradients(parameters)) {
    const kernels::GradientClip clip = prepare_clip(parameters, *flat, clipping);
    if (clip.is_active()) kernels::clip_flat_gradients(*flat, clip);
    return;
  }
  const at::NoGradGuard no_grad;
  std::vector<torch::Tensor> gradients;
  for (const torch::Tensor& parameter : parameters) {
    if (parameter.grad().defined()) gradients.push_back(gradient_values(parameter));
  }
  if (gradients.empty()) return;

  if (take_one_launch(gradients)) return clip_lists(gradients, clipping);
  if (clipping.max_value) {
    for (const auto& gradient : gradients) {
      as_real(gradient).clamp_(-*clipping.max_value, *clipping.max_value);
    }
    return;
  }
  // The arithmetic of clip_grad_norm_, to the bit; that function takes no sparse gradients.
  std::vector<torch::Tensor> norms;
  norms.reserve(gradients.size());
  for (const auto& gradient : gradients) norms.push_back(gradient.norm(2.0));
  torch::Tensor norm = norms.size() == 1 ? norms.front() : at::stack(norms).norm(2.0);
  if (norm.is_cpu() && std::isinf(read_number(norm)))
    norm = at::scalar_tensor(gradient_norm_in_float64(parameters), at::kDouble);
  const torch::Tensor factor = (*clipping.max_norm / (norm + 1e-6)).clamp_max(1.0);
  if (factor.is_cpu() && read_number(factor) == 1) return;
  for (const auto& gradient : gradients) gradient.mul_(factor);
}

}  // namespace fulgur::detail
