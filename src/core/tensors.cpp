#include "core/tensors.h"

#include <ATen/MemoryOverlap.h>
#include <ATen/Parallel.h>
#include <ATen/TensorOperators.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/where.h>
#include <c10/core/InferenceMode.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <cstring>
#include <optional>
#include <string_view>

#include "core/environment.h"
#include "core/storage_seal.h"

namespace fulgur::detail {

namespace {

/// It stays a view of the same memory if the values repeat along the same axes.
void overwrite_expanded(const torch::Tensor& target, const torch::Tensor& values) {
  torch::Tensor memory = target.detach();
  torch::Tensor distinct = values;
  for (int64_t axis = 0; axis < target.dim(); ++axis) {
    if (target.stride(axis) != 0 || target.size(axis) < 2) continue;
    memory = memory.narrow(axis, 0, 1);
    distinct = distinct.narrow(axis, 0, 1);
  }
  if (identical(distinct.expand_as(values), values)) {
    memory.copy_(distinct);
  } else {
    target.set_data(values.to(target.options(), /*non_blocking=*/false, /*copy=*/true));
  }
}

/// One pass in place of five operators.
void move_floats(float* average, const float* values, int64_t count, float share) {
  constexpr int64_t per_thread = 32768;
  // From the nearer end, as lerp does, so that a share of 1 gives the values exactly.
  const bool from_values = share >= 0.5F;
  const float factor = from_values ? share - 1 : share;
  const float* from = from_values ? values : average;
  at::parallel_for(0, count, per_thread, [=](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const float value = values[i];
      const float moved = from[i] + (factor * (value - average[i]));
      average[i] = std::isfinite(moved) ? moved : value;
    }
  });
}

}  // namespace

std::string describe(const torch::Tensor& tensor) {
  if (!tensor.defined()) return "an undefined tensor";
  if (tensor.is_nested()) return "a nested tensor";
  return fmt::format("{}[{}]", c10::toString(tensor.scalar_type()),
                     fmt::join(tensor.sizes(), ", "));
}

bool is_plain_cpu(const torch::Tensor& tensor) {
  return tensor.is_cpu() && tensor.layout() == at::kStrided && tensor.has_storage() &&
         !tensor.is_nested() && !tensor.is_quantized() && !tensor.is_neg() && !tensor.is_conj() &&
         !tensor._is_zerotensor() && owns_memory(*tensor.storage().unsafeGetStorageImpl());
}

double read_number(const torch::Tensor& tensor) {
  if (is_plain_cpu(tensor)) {
    if (tensor.scalar_type() == at::kFloat) return *tensor.const_data_ptr<float>();
    if (tensor.scalar_type() == at::kDouble) return *tensor.const_data_ptr<double>();
  }
  return tensor.item<double>();
}

bool same_layout(const torch::Tensor& a, const torch::Tensor& b) {
  const auto sizes = a.sizes();
  if (sizes != b.sizes()) return false;
  const auto strides_a = a.strides();
  const auto strides_b = b.strides();
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] > 1 && strides_a[axis] != strides_b[axis]) return false;
  }
  return true;
}

bool identical(const torch::Tensor& a, const torch::Tensor& b) {
  if (a.sizes() != b.sizes() || a.dtype() != b.dtype() || a.layout() != b.layout()) return false;
  if (a.layout() != at::kStrided) {
    const torch::Tensor first = a.detach().cpu().to_sparse().coalesce();
    const torch::Tensor second = b.detach().cpu().to_sparse().coalesce();
    return identical(first.indices(), second.indices()) &&
           identical(first.values(), second.values());
  }
  const torch::Tensor first = packed(a);
  const torch::Tensor second = packed(b);
  if (!is_plain_cpu(first) || !is_plain_cpu(second)) return first.equal(second);
  return first.numel() == 0 ||
         std::memcmp(first.const_data_ptr(), second.const_data_ptr(), first.nbytes()) == 0;
}

torch::Tensor as_real(const torch::Tensor& tensor) {
  return tensor.is_complex() ? at::view_as_real(tensor) : tensor;
}

torch::Tensor packed(const torch::Tensor& tensor) {
  return tensor.detach().cpu().resolve_conj().resolve_neg().contiguous();
}

void overwrite(const torch::Tensor& target, const torch::Tensor& values) {
  const at::NoGradGuard no_grad;
  std::optional<c10::InferenceMode> inference;
  if (target.is_inference()) inference.emplace();
  if (target.layout() == at::kStrided && at::has_internal_overlap(target) == at::MemOverlap::Yes)
    return overwrite_expanded(target, values);
  if (target.layout() == at::kStrided || target.is_sparse() || target.is_mkldnn()) {
    target.copy_(values);
  } else {
    // The compressed layouts copy only between equal numbers of elements.
    const torch::Tensor placed = values.to(target.device(), target.scalar_type());
    target.resize_as_sparse_(placed).copy_(placed);
  }
}

void move_towards(const torch::Tensor& average, const torch::Tensor& values, double share) {
  if (average.is_sparse()) {
    average.copy_((average + (values - average) * share).coalesce());
  } else if (average.scalar_type() == at::kFloat && values.scalar_type() == at::kFloat &&
             is_plain_cpu(average) && is_plain_cpu(values) &&
             average.is_non_overlapping_and_dense() && same_layout(average, values)) {
    move_floats(average.mutable_data_ptr<float>(), values.const_data_ptr<float>(), average.numel(),
                static_cast<float>(share));
  } else {
    const torch::Tensor now = values.to(average.scalar_type());
    average.lerp_(now, share);
    torch::Tensor result = average;
    at::where_out(result, average.isfinite(), average, now);
  }
}

Tree detached(const Tree& tree) {
  return tree.map([](const torch::Tensor& tensor) {
    return tensor.requires_grad() ? tensor.detach() : tensor;
  });
}

bool reads_are_deferred(torch::Device device) {
  return !device.is_cpu() || environment_variable("FULGUR_DEFER_READS") == "1";
}

}  // namespace fulgur::detail
