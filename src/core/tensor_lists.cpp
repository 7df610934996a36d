#include "core/tensor_lists.h"

#include <ATen/ATen.h>

#include <cstdint>
#include <tuple>
#include <utility>

#include "core/tensors.h"

namespace fulgur::detail {

namespace {

/// Bounds the memory of the float32 copies.
constexpr int64_t most_widened_elements = int64_t{1} << 23U;

/// A GPU would round a 0-dim divisor to the tensors' type, and float16 cannot hold a loss scale.
void divide_as_float32(const Tensors& tensors, const torch::Tensor& divisor) {
  Tensors narrow;
  Tensors wide;
  int64_t elements = 0;
  const auto flush = [&] {
    if (narrow.empty()) return;
    copy_in_lists(wide, narrow);
    at::_foreach_div_(wide, divisor);
    copy_in_lists(std::exchange(narrow, {}), std::exchange(wide, {}));
    elements = 0;
  };
  for (const torch::Tensor& tensor : tensors) {
    if (tensor.numel() >= most_widened_elements) {
      tensor.div_(divisor.view(1));
      continue;
    }
    narrow.push_back(tensor);
    wide.push_back(at::empty_like(tensor, at::kFloat));
    elements += tensor.numel();
    if (elements >= most_widened_elements) flush();
  }
  flush();
}

/// CUDA's kernel for lists lacks these types, and no list may be a lazy conjugate or negation.
bool can_be_copied_in_list(const torch::Tensor& tensor) {
  const at::ScalarType type = tensor.scalar_type();
  return !c10::isBarebonesUnsignedType(type) && type != at::kComplexHalf &&
         type != at::kFloat8_e8m0fnu && type != at::kFloat4_e2m1fn_x2 && !tensor.is_conj() &&
         !tensor.is_neg();
}

}  // namespace

std::map<at::ScalarType, Tensors> by_type(const Tensors& tensors) {
  std::map<at::ScalarType, Tensors> lists;
  for (const torch::Tensor& tensor : tensors) lists[tensor.scalar_type()].push_back(tensor);
  return lists;
}

// LibTorch 2.10 writes wrong values to a list of several types.
void copy_in_lists(const Tensors& to, const Tensors& from) {
  std::map<std::tuple<at::ScalarType, at::ScalarType, bool>, std::pair<Tensors, Tensors>> kinds;
  for (size_t i = 0; i < to.size(); ++i) {
    if (!can_be_copied_in_list(to[i]) || !can_be_copied_in_list(from[i])) {
      to[i].copy_(from[i]);
      continue;
    }
    auto& [targets, sources] =
        kinds[{to[i].scalar_type(), from[i].scalar_type(), same_layout(to[i], from[i])}];
    targets.push_back(to[i]);
    sources.push_back(from[i]);
  }
  for (const auto& [kind, lists] : kinds) at::_foreach_copy_(lists.first, lists.second);
}

void divide_in_lists(const Tensors& tensors, const torch::Tensor& divisor) {
  for (const auto& [type, list] : by_type(tensors)) {
    if (c10::isReducedFloatingType(type)) {
      divide_as_float32(list, divisor.to(at::kFloat));
    } else {
      // The kernel takes only a divisor of the tensors' type.
      at::_foreach_div_(list, divisor.to(type));
    }
  }
}

Tensors norms_in_lists(const Tensors& tensors, double order, at::ScalarType least_type) {
  at::ScalarType widest = least_type;
  std::map<at::ScalarType, std::pair<Tensors, std::vector<size_t>>> kinds;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const torch::Tensor real = tensors[i].is_complex() ? tensors[i].abs() : tensors[i];
    widest = c10::promoteTypes(widest, real.scalar_type());
    auto& [list, places] = kinds[real.scalar_type()];
    list.push_back(real);
    places.push_back(i);
  }
  Tensors norms(tensors.size());
  for (const auto& [type, kind] : kinds) {
    for (size_t i = 0; torch::Tensor& norm : at::_foreach_norm(kind.first, order, widest))
      norms[kind.second[i++]] = std::move(norm);
  }
  return norms;
}

}  // namespace fulgur::detail
