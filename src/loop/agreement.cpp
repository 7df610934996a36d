#include "loop/agreement.h"

#include <ATen/ATen.h>

#include "checkpoint/weights.h"
#include "core/fail.h"
#include "core/random.h"
#include "core/state_tensors.h"
#include "core/tensors.h"
#include "distributed/broadcast_tensors.h"
#include "hooks/collectives.h"
#include "loop/profiling.h"

namespace fulgur::detail {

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
