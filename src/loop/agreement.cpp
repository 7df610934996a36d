#include "loop/agreement.h"

#include <ATen/ATen.h>

#include "checkpoint/weights.h"
#include "core/fail.h"
#include "core/random.h"
#include "core/state_tensors.h"
#include "core/tensors.h"
#include "data/stream_source.h"
#include "distributed/broadcast_tensors.h"
#include "hooks/collectives.h"
#include "loop/profiling.h"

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

Wishes agree(Run& run, const Wishes& own) {
  if (!run.group->is_shared()) return own;
  const torch::Tensor flags = at::tensor(
      {own.signal, int{own.cancelled}, int{own.stop}, int{own.out_of_time}, int{own.save}},
      at::kInt);
  run.group->all_reduce(flags, Combine::max);
  const int* all = flags.const_data_ptr<int>();
  return {.signal = all[0],
          .cancelled = all[1] != 0,
          .stop = all[2] != 0,
          .out_of_time = all[3] != 0,
          .save = all[4] != 0};
}

bool on_any_rank(Run& run, bool own) { return agree(run, {.stop = own}).stop; }

void start_from_rank_zero(Run& run) {
  if (!run.group->is_shared()) return;
  std::vector<torch::Tensor> weights;
  State shapes;
  for (const auto& [name, tensor] : named_weights(run.module)) {
    weights.push_back(tensor);
    shapes.set(name, describe(tensor));
  }
  const State first = broadcast_state(*run.group, {{"shapes", shapes}, {"seed", run.seed}});
  const auto expected = first.get<State>("shapes");
  const auto shape_in = [](const State& all, const std::string& name) {
    return all.contains(name) ? all.get<std::string>(name) : "absent";
  };
  for (const State& either : {shapes, expected}) {
    for (const std::string& name : either.keys()) {
      if (shape_in(shapes, name) == shape_in(expected, name)) continue;
      fail("Trainer: all ranks must build the same model, but {} is {} on rank 0 and {} on rank {}",
           name, shape_in(expected, name), shape_in(shapes, name), run.group->rank());
    }
  }
  run.seed = first.get<uint64_t>("seed");
  broadcast_tensors(*run.group, weights);
}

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
        "gradients "
        "are exchanged only in Step::optimizer_step, so add the optimizer in configure_optimizers "
        "and step it that way",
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
        "{} times; "
        "have the stream share them out by its rank() and world_size(), or set shard = false if "
        "this is meant",
        run.group->size());
  }
}

void separate_random_streams(Run& run) {
  if (run.group->rank() != 0)
    at::manual_seed(
        derive_seed(at::randint(INT64_MAX, {}, at::kLong).item<int64_t>(), run.group->rank()));
}

void rejoin_random_streams(Run& run) {
  if (!run.group->is_shared()) return;
  const torch::Tensor state = random_state();
  run.group->broadcast(state, 0);
  set_random_state(state);
}

State save_metric_objects(Run& run) {
  if (run.cursor.next == Next::begin_epoch) return {};
  return run.metrics.objects().save(
      [&](const State& own) { return gather_states(*run.group, own, /*to_all=*/true); });
}

void publish_epoch(Run& run, Span logged_in) {
  MetricStore& store = *run.visible_metrics;
  store.objects().publish(run.stage, logged_in, [&](const State& own) {
    return gather_states(*run.group, own, /*to_all=*/true);
  });
  store.settle();
  if (run.group->is_shared()) {
    store.end_epoch(run.stage, gather_states(*run.group, store.save(), /*to_all=*/true));
  } else {
    store.end_epoch(run.stage);
  }
}

void notify_epoch_end(Run& run, void (Hooks::*hook)(EpochEnd&), EpochEnd&& event) {
  for (size_t i = 0; i < run.hooks.size(); ++i) {
    if (run.clock.profile()) {
      call_profiled(run, *run.hooks[i], hook, event);
    } else {
      (run.hooks[i]->*hook)(event);
    }
    if (i == 0 && run.group->is_shared()) publish_epoch(run, Span::epoch);
  }
  if (run.group->is_shared()) publish_epoch(run, Span::epoch);
}

std::vector<Output> gather_predictions(Run& run, std::vector<Output> own) {
  if (!run.group->is_shared()) return own;
  const State packed{{"outputs", list(std::move(own))}};
  if (holds_opaque(packed)) {
    fail(
        "predict: opaque values cannot leave their process; return tensors, or set "
        "gather_predictions = false");
  }
  const std::vector<State> ranks = gather_states(*run.group, packed, /*to_all=*/true);
  std::vector<Output> all;
  for (size_t round = 0, before = 1; before != all.size(); ++round) {
    before = all.size();
    for (const State& rank : ranks) {
      const auto outputs = rank.get<Tree>("outputs");
      if (round >= outputs.num_children()) continue;
      all.push_back(outputs[round]);
    }
  }
  return all;
}

}  // namespace fulgur::detail
