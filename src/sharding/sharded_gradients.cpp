// The part of the sharded strategy that reduces, checks and clips the gradients.
#include <ATen/ATen.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <cmath>
#include <iterator>
#include <optional>
#include <span>
#include <unordered_set>
#include <utility>
#include <vector>

#include "core/tensor_id.h"
#include "core/tensor_lists.h"
#include "core/tensors.h"
#include "optim/flat_gradients.h"
#include "optim/gradients.h"
#include "parallel/collectives.h"
#include "sharding/sharded_strategy.h"

namespace fulgur::detail {

namespace {

/// Runs `work` while the parameters have these gradients in place of their own.
void with_gradients(Parameters parameters, std::vector<torch::Tensor> gradients,
                    c10::function_ref<void()> work) {
  const auto swap = [&] {
    for (size_t i = 0; i < parameters.size(); ++i)
      std::swap(parameters[i].mutable_grad(), gradients[i]);
  };
  swap();
  const auto swap_back = c10::make_scope_exit(swap);
  work();
}

/// A number for each slice: 0, or NaN if it has a value that is not finite.
torch::Tensor mark_non_finite(const std::vector<torch::Tensor>& slices, torch::Device device) {
  const auto has_values = [](const torch::Tensor& one) { return one.defined() && one.numel() > 0; };
  if (device.is_cpu()) {
    std::vector<float> marks;
    marks.reserve(slices.size());
    for (const torch::Tensor& slice : slices)
      marks.push_back(!has_values(slice) || is_finite(slice) ? 0 : NAN);
    return at::tensor(marks);
  }
  std::vector<torch::Tensor> present;
  std::ranges::copy_if(slices, std::back_inserter(present), has_values);
  present = norms_in_lists(present, INFINITY, at::kFloat);
  const at::ScalarType type = present.empty() ? at::kFloat : present.front().scalar_type();
  std::vector<torch::Tensor> norms(slices.size(),
                                   at::zeros({}, at::TensorOptions(device).dtype(type)));
  for (size_t i = 0, next = 0; i < slices.size(); ++i) {
    if (has_values(slices[i])) norms[i] = present[next++].to(device);
  }
  return (at::stack(norms) * 0).to(at::kFloat);
}

torch::Tensor squared_norm_of(Parameters parameters, const std::vector<torch::Tensor>& gradients,
                              torch::Device device) {
  const auto options = at::TensorOptions(device).dtype(at::kDouble);
  if (gradients.empty()) return at::zeros({}, options);
  // In the gradients' own type the norm could overflow, which only the host can see and redo.
  if (!device.is_cpu()) return at::stack(norms_in_lists(gradients, 2, at::kDouble)).square().sum();
  const auto flat = flat_gradients(parameters);
  torch::Tensor squared =
      flat ? at::scalar_tensor(kernels::squared_gradient_norm(*flat), options)
           : at::stack(at::_foreach_norm(gradients, 2)).to(options).square().sum();
  if (!std::isinf(read_number(squared))) return squared;
  return at::scalar_tensor(gradient_norm_in_float64(parameters), options).square();
}

}  // namespace

void ShardedStrategy::take_turn(double unit, c10::function_ref<void()> passes) {
  // A rank that skips its batch receives the gradients of a parameter that a hook has just added.
  update_partition();
  CoordinatedStrategy::take_turn(unit, passes);
}

void ShardedStrategy::backward(const BackwardShare& share, c10::function_ref<void()> pass) {
  update_partition();
  scatter_.during(share, [&] { CoordinatedStrategy::backward(share, pass); });
}

WindowStatus ShardedStrategy::exchange(const LocalGradients& gradients, const WindowStatus& own) {
  const size_t index = gradients.optimizer_idx;
  update_partition();
  scatter_.send_rest(
      {.optimizer_idx = index, .parameters = gradients.parameters, .unit = gradients.unit});

  const WindowStatus::Packed status = own.pack();
  std::vector<double> numbers = scatter_.sent_mask(index, gradients.parameters);
  numbers.insert(numbers.end(), status.begin(), status.end());
  const torch::Tensor totals = at::tensor(numbers, at::kDouble);
  reduced_.drop(index, [&] { coordinator().all_reduce(totals, Combine::sum); });
  const std::span sums(totals.const_data_ptr<double>(), numbers.size());
  WindowStatus all = WindowStatus::unpack(sums.last(status.size()));
  all.weight =
      complete_sum(coordinator().ranks(), own.weight, all.weight.on_host(), model().device);
  // An idle rank updates its slices too, so it must first catch up on what hooks have done.
  if (some_missed_hooks(all)) CoordinatedStrategy::synchronize(own.idle, all);

  std::unordered_set<const void*> used;
  for (size_t i = 0; i < gradients.parameters.size(); ++i) {
    if (sums[i] > 0) used.insert(tensor_id(gradients.parameters[i]));
  }
  const at::NoGradGuard no_grad;
  const DeviceScalar divisor = gradients.average ? all.weight.or_else(1) : 1;
  for (const auto& [bucket, sum] : scatter_.close_window(index)) {
    if (!divisor.is(1)) sum.div_(divisor.operand_for(sum));
    reduced_.add(index, bucket, sum.to(partition_.buckets()[bucket].options()),
                 [&](const torch::Tensor& one) { return used.contains(tensor_id(one)); });
  }
  return all;
}

bool ShardedStrategy::check_gradients(Parameters parameters, c10::function_ref<bool()> check) {
  if (parameters.empty()) return check();
  std::vector<torch::Tensor> slices;
  // A parameter that this loss has not used may have a slice from another optimizer's.
  for (const torch::Tensor& parameter : parameters)
    slices.push_back(parameter.grad().defined() ? reduced_.slice_of(parameter) : torch::Tensor());
  const torch::Tensor marks = mark_non_finite(slices, model().device);
  coordinator().all_reduce(marks, Combine::sum);
  // With one number in place of each gradient, all ranks come to the same verdict.
  bool are_finite = false;
  with_gradients(parameters, marks.split(1), [&] { are_finite = check(); });
  return are_finite;
}

void ShardedStrategy::settle(Parameters parameters) {
  update_partition();
  reduced_.follow_hooks(parameters);
  coordinator().meet();
}

torch::Tensor ShardedStrategy::stepped_gradient(const torch::Tensor& parameter) const {
  const torch::Tensor slice = reduced_.slice_of(parameter);
  if (!slice.defined() || slice.numel() == 0) return {};
  return partition_.slicing_of(parameter).as_stepped(slice);
}

void ShardedStrategy::clip(Parameters parameters, const Clipping& clipping) {
  if (!clipping.max_norm && !clipping.max_value) return;
  settle(parameters);
  std::vector<torch::Tensor> gradients;
  std::vector<torch::Tensor> present;
  for (const torch::Tensor& parameter : parameters) {
    if (gradients.emplace_back(stepped_gradient(parameter)).defined())
      present.push_back(gradients.back());
  }
  with_gradients(parameters, gradients, [&] {
    if (clipping.max_value) return clip_gradients(parameters, clipping);
    const at::NoGradGuard no_grad;
    const torch::Tensor squared = squared_norm_of(parameters, present, model().device);
    coordinator().ranks().all_reduce(squared, Combine::sum);
    const torch::Tensor factor = (*clipping.max_norm / (squared.sqrt() + 1e-6)).clamp_max(1.0);
    if (!factor.is_cpu()) return divide_gradients(parameters, DeviceScalar(factor.reciprocal()));
    if (!present.empty() && read_number(factor) != 1) at::_foreach_mul_(present, factor);
  });
}

void ShardedStrategy::clip_with_step(ManagedOptimizer& optimizer) {
  clip(optimizer.parameters(), optimizer.clipping());
}

void ShardedStrategy::synchronize(bool was_idle, const WindowStatus& status) {
  reduced_.drop(std::nullopt, [&] { coordinator().meet(); });
  CoordinatedStrategy::synchronize(was_idle, status);
}

}  // namespace fulgur::detail
