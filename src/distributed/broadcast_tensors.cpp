#include "distributed/broadcast_tensors.h"

#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>

#include <utility>

#include "core/tensor_lists.h"
#include "core/tensors.h"

namespace fulgur::detail {

namespace {

constexpr size_t bytes_at_once = size_t{64} << 20U;
constexpr size_t widest_element = 16;

size_t padded_bytes(const torch::Tensor& tensor) {
  return (tensor.nbytes() + widest_element - 1) / widest_element * widest_element;
}

void overwrite_all(const Tensors& targets, const Tensors& values) {
  Tensors listed_targets;
  Tensors listed_values;
  for (size_t i = 0; i < targets.size(); ++i) {
    const torch::Tensor& target = targets[i];
    if (target.is_cuda() && target.is_non_overlapping_and_dense() && !target.is_inference()) {
      listed_targets.push_back(target);
      listed_values.push_back(values[i]);
    } else {
      overwrite(target, values[i]);
    }
  }
  copy_in_lists(listed_targets, listed_values);
}

void broadcast_together(ProcessGroup& group, const std::vector<torch::Tensor>& tensors,
                        size_t bytes, int from) {
  const torch::Tensor flat =
      at::empty(static_cast<int64_t>(bytes), tensors.front().options().dtype(at::kByte));
  std::vector<torch::Tensor> places;
  for (int64_t offset = 0; const torch::Tensor& tensor : tensors) {
    places.push_back(flat.narrow(0, offset, static_cast<int64_t>(tensor.nbytes()))
                         .view(tensor.scalar_type())
                         .view(tensor.sizes()));
    offset += static_cast<int64_t>(padded_bytes(tensor));
  }
  if (group.rank() == from) overwrite_all(places, tensors);
  group.broadcast(flat, from);
  if (group.rank() != from) overwrite_all(tensors, places);
}

}  // namespace

void broadcast_tensors(ProcessGroup& group, const std::vector<torch::Tensor>& tensors, int from) {
  const at::NoGradGuard no_grad;
  std::vector<torch::Tensor> together;
  size_t bytes = 0;
  for (const torch::Tensor& tensor : tensors) {
    if (tensor.layout() != at::kStrided || tensor.numel() == 0) continue;
    together.push_back(tensor);
    bytes += padded_bytes(tensor);
    if (bytes >= bytes_at_once)
      broadcast_together(group, std::exchange(together, {}), std::exchange(bytes, 0), from);
  }
  if (!together.empty()) broadcast_together(group, together, bytes, from);
}

}  // namespace fulgur::detail
