#include "callbacks/average_update.h"

#include <ATen/ATen.h>

#include "core/tensors.h"

namespace fulgur::detail {

namespace {

/// Bounds the memory of the joined copies.
constexpr int64_t most_joined_elements = int64_t{1} << 23U;

torch::Tensor in_memory_order(const torch::Tensor& dense) {
  return dense.as_strided({dense.numel()}, {1});
}

}  // namespace

void AverageUpdate::move(torch::Tensor average, const torch::Tensor& weight) const {
  if (!device_share_.defined()) return move_towards(average, weight, share_);
  if (average.is_cpu() || average.is_sparse())
    return move_towards(average, weight, read_number(device_share_));
  const torch::Tensor now = weight.to(average.scalar_type());
  average.lerp_(now, device_share_.to(average.scalar_type()));
  at::where_out(average, average.isfinite(), average, now);
}

void AverageUpdate::add(const torch::Tensor& average, const torch::Tensor& weight) {
  const bool joins = weight.is_cuda() && weight.layout() == at::kStrided &&
                     weight.numel() < most_joined_elements &&
                     weight.is_non_overlapping_and_dense() && same_layout(average, weight);
  if (!joins) return move(average, weight);
  Joined& held = held_[weight.scalar_type()];
  if (held.elements >= most_joined_elements ||
      (!held.weights.empty() && held.weights.front().device() != weight.device())) {
    move(std::exchange(held, {}));
  }
  held.averages.push_back(in_memory_order(average));
  held.weights.push_back(in_memory_order(weight));
  held.elements += weight.numel();
}

void AverageUpdate::move(const Joined& joined) const {
  const torch::Tensor all = at::cat(joined.averages);
  move(all, at::cat(joined.weights));
  std::vector<int64_t> sizes;
  sizes.reserve(joined.averages.size());
  for (const torch::Tensor& average : joined.averages) sizes.push_back(average.numel());
  at::_foreach_copy_(joined.averages, all.split_with_sizes(sizes));
}

void AverageUpdate::flush() {
  for (const auto& [type, joined] : std::exchange(held_, {})) move(joined);
}

}  // namespace fulgur::detail
