#include "loop/replicas.h"

#include <ATen/ATen.h>

#include "core/fail.h"
#include "core/tensors.h"
#include "data/stream_source.h"
#include "distributed/broadcast_tensors.h"

namespace fulgur::detail {

namespace {

/// A number that changes with almost any change in the values.
double fingerprint(const std::vector<torch::Tensor>& tensors) {
  double sum = 0;
  for (const torch::Tensor& tensor : tensors) {
    if (tensor.layout() != at::kStrided || tensor.is_nested()) continue;
    const torch::Tensor sizes =
        tensor.detach().flatten().to(tensor.is_complex() ? tensor.scalar_type() : at::kFloat).abs();
    sum += read_number((sizes * at::linspace(1, 2, sizes.numel(), sizes.options()))
                           .nansum(0, /*keepdim=*/false, at::kDouble));
  }
  return sum;
}

std::pair<double, double> range_over_ranks(Run& run, double own) {
  const torch::Tensor ends = at::tensor({-own, own}, at::kDouble);
  run.group->all_reduce(ends, Combine::max);
  return {-ends[0].item<double>(), ends[1].item<double>()};
}

void share_rates(Run& run, int from) {
  std::vector<torch::optim::OptimizerOptions*> groups;
  std::vector<double> rates;
  for (ManagedOptimizer& optimizer : run.optimizers) {
    for (auto& group : optimizer.optimizer().param_groups()) {
      try {
        rates.push_back(group.options().get_lr());
        groups.push_back(&group.options());
      } catch (const c10::Error&) {
        // A user's optimizer need not have a rate.
        continue;
      }
    }
  }
  if (rates.empty()) return;
  const torch::Tensor shared = at::tensor(rates, at::kDouble);
  run.group->broadcast(shared, from);
  for (size_t i = 0; i < groups.size(); ++i) groups[i]->set_lr(shared.const_data_ptr<double>()[i]);
}

}  // namespace

void align_ranks(Run& run, bool is_idle, bool any_was_idle) {
  if (!run.group->is_shared()) return;
  std::vector<torch::Tensor> tensors = run.module.buffers();
  int from = 0;
  if (any_was_idle) {
    const torch::Tensor first =
        at::full({1}, is_idle ? run.group->size() : run.group->rank(), at::kInt);
    run.group->all_reduce(first, Combine::min);
    from = first.item<int>() % run.group->size();
    std::ranges::copy(run.module.parameters(), std::back_inserter(tensors));
    share_rates(run, from);
  }
  broadcast_tensors(*run.group, tensors, from);
}

void check_same_weights(Run& run) {
  if (!run.group->is_shared()) return;
  const double own = fingerprint(run.module.parameters());
  // Ranks on different processors may round differently.
  if (const auto [low, high] = range_over_ranks(run, own); high - low > 1e-6 * high) {
    fail(
        "fit: at step {} the ranks' weights differ, so they are training separate models; "
        "gradients are exchanged only in Step::optimizer_step, so add the optimizer in "
        "configure_optimizers and step it that way",
        run.global_step.load());
  }
}

void warn_of_twin_streams(Run& run, const Source& source, const std::optional<SizedBatch>& first) {
  if (!run.group->is_shared() || !source.options().shard ||
      !dynamic_cast<const StreamSource*>(&source) || !run.streams_compared.insert(run.stage).second)
    return;
  const auto [low, high] = range_over_ranks(run, first ? fingerprint(first->batch.leaves()) : 0);
  if (low == high && low != 0 && run.group->rank() == 0) {
    warn(
        "DataLoader: all ranks got the same first batch from their streams, so samples may count "
        "{} times; have the stream share them out by its rank() and world_size(), or set "
        "shard = false if this is meant",
        run.group->size());
  }
}

}  // namespace fulgur::detail
