#include "step/gradient_shares.h"

#include <ATen/ops/where.h>

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "core/fail.h"
#include "core/tensor_id.h"
#include "optim/writable_gradient.h"

namespace fulgur::detail {

namespace {

/// Optimizers may share a parameter, so `done` has those that were divided already.
void divide_once(Parameters parameters, const DeviceScalar& divisor,
                 std::unordered_set<const void*>& done) {
  if (divisor.is(1)) return;
  std::vector<torch::Tensor> rest;
  for (const torch::Tensor& parameter : parameters) {
    if (has_gradient(parameter) && done.insert(tensor_id(parameter)).second)
      rest.push_back(parameter);
  }
  divide_gradients(rest, divisor);
}

}  // namespace

Parameters GradientShares::parameters_of(size_t index) const {
  return std::ranges::find(sets_, index, &OptimizerSet::first)->parameters();
}

void GradientShares::begin_batch(double share) {
  batch_share_ = share;
  if (share == 1) return;
  std::unordered_set<const void*> done;
  for (OptimizerSet& set : sets_) {
    const Parameters parameters = set.parameters();
    divide_once(parameters, share, done);
    const auto first = std::ranges::find_if(parameters, has_gradient);
    if (first != parameters.end())
      entries_[set.first()] = {.share = share, .carried = first->grad()};
  }
}

DeviceScalar GradientShares::share_in(const DeviceScalar& own, const DeviceScalar& total) const {
  if (total.is(0)) return batch_share_;
  DeviceScalar share = ratio(own, total);
  if (!total.is_on_device() || batch_share_ == 1) return share;
  return DeviceScalar(at::where(total.counts(), share.on(total.device()), batch_share_));
}

DeviceScalar GradientShares::settle(size_t index, const DeviceScalar& share) {
  Entry& entry = entries_[index];
  const torch::Tensor carried = std::exchange(entry.carried, {});
  const auto holds_it = [&](const torch::Tensor& one) { return one.grad().is_same(carried); };
  if (carried.defined() && std::ranges::none_of(parameters_of(index), holds_it)) entry.share = 0;
  return entry.share = entry.share.or_else(share);
}

DeviceScalar GradientShares::backward_scale(size_t index, const DeviceScalar& share) {
  return entries_.empty() ? share : ratio(share, settle(index, share));
}

DeviceScalar GradientShares::take(size_t index, const std::optional<DeviceScalar>& share) {
  DeviceScalar factor = settle(index, share.value_or(batch_share_));
  entries_[index] = {};
  return factor;
}

void GradientShares::end_batch() {
  std::unordered_set<const void*> done;
  for (OptimizerSet& set : sets_)
    divide_once(set.parameters(), ratio(1, take(set.first(), std::nullopt)), done);
  batch_share_ = 1;
}

void GradientShares::note_norm(size_t index) {
  if (!entries_.empty() && entries_[index].share.or_else(1).read() < 1)
    entries_[index].norm = gradient_norm_in_float64(parameters_of(index));
}

void GradientShares::warn_if_clipped(size_t index) {
  const std::optional<double> before = entries_[index].norm;
  if (!before) return;
  const double now = gradient_norm_in_float64(parameters_of(index));
  if (now > 0 && now < 0.999 * *before && !std::exchange(warned_, true)) {
    warn(
        "Step::optimizer_step: the gradients of optimizer {} have shrunk since Step::backward, "
        "while each rank holds only its own; to clip those of the whole batch, use "
        "gradient_clip_val or on_before_optimizer_step",
        index);
  }
}

}  // namespace fulgur::detail
