#include "core/tensors.h"

#include <ATen/MemoryOverlap.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cstdlib>

namespace fulgur::detail {

std::string describe(const torch::Tensor& tensor) {
  if (!tensor.defined()) return "an undefined tensor";
  if (tensor.is_nested()) return "a nested tensor";
  return fmt::format("{}[{}]", c10::toString(tensor.scalar_type()),
                     fmt::join(tensor.sizes(), ", "));
}

bool is_plain_cpu(const torch::Tensor& tensor) {
  return tensor.is_cpu() && tensor.layout() == at::kStrided && tensor.has_storage() &&
         !tensor.is_nested() && !tensor.is_quantized() && !tensor.is_neg() && !tensor.is_conj() &&
         !tensor._is_zerotensor();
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

void overwrite(const torch::Tensor& target, const torch::Tensor& values) {
  const at::NoGradGuard no_grad;
  if (target.layout() == at::kSparseCsr) target.resize_as_sparse_(values);
  if (target.layout() == at::kStrided && at::has_internal_overlap(target) == at::MemOverlap::Yes) {
    target.set_data(values.to(target.options(), /*non_blocking=*/false, /*copy=*/true));
  } else {
    target.copy_(values);
  }
}

Tree detached(const Tree& tree) {
  return tree.map([](const torch::Tensor& tensor) {
    return tensor.requires_grad() ? tensor.detach() : tensor;
  });
}

bool reads_are_deferred(torch::Device device) {
  const char* forced = std::getenv("FULGUR_DEFER_READS");
  return !device.is_cpu() || (forced && std::string_view(forced) == "1");
}

}  // namespace fulgur::detail
