#include "step/training_step.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <string>
#include <utility>

#include "core/fail.h"
#include "parallel/collectives.h"
#include "step/cudnn.h"
#include "step/executor.h"
#include "step/forward.h"
#include "step/toggled_optimizer.h"
#include "step/type_errors.h"

namespace fulgur::detail {

namespace {

bool is_resting(std::span<OptimizerSet> sets, OptimizerSet& active) {
  const auto trains = [](OptimizerSet& set) {
    return std::ranges::any_of(set.parameters(), &torch::Tensor::requires_grad);
  };
  return sets.size() > 1 && !trains(active) && std::ranges::any_of(sets, trains);
}

/// Gradients are saved by their place in a set, so its name has all of its members.
std::string window_key(const OptimizerSet& set) {
  return fmt::to_string(fmt::join(set.members(), "+"));
}

}  // namespace

TrainingStep::TrainingStep(Run& run, const TrainingStepOptions& options)
    : run_(run),
      batches_per_window_(options.batches_per_window),
      guard_(options.on_non_finite, run.module, run.compute, run.progress, run.metrics,
             !options.probe && std::ranges::all_of(run.optimizers, &ManagedOptimizer::is_fused)),
      optimization_(run, guard_, options.probe) {
  if (run.mode == RunMode::normal && !options.probe && run.group().rank() == 0)
    warn_if_cudnn_benchmarks(run.compute.device);
  const ModuleOptions& module = run.module.module_options();
  if (module.automatic_optimization) {
    turns_ = optimization_.sets();
    accumulators_.assign(turns_.empty() ? 0 : turns_.back().first() + 1,
                         GradientAccumulator(module.loss_reduction == LossReduction::mean));
  } else {
    manual_.emplace(run, optimization_);
  }
}

void TrainingStep::begin_pass() {
  const LoopProgress& progress = run_.progress;
  PassStart start{
      .step = progress.global_step,
      .step_in_epoch = divide_upwards(progress.cursor.batches - progress.cursor.window_batches,
                                      batches_per_window_)};
  if (progress.num_batches)
    start.steps_per_epoch = divide_upwards(*progress.num_batches, batches_per_window_);
  start.steps_per_epoch = run_.strategy->longest_pass(start.steps_per_epoch);
  for (ManagedOptimizer& optimizer : run_.optimizers) optimizer.scheduler().begin_pass(start);
}

void TrainingStep::run(const BatchInfo& batch, WindowStatus* closing, std::span<Output> outputs) {
  reseed_cudnn_dropout(run_.compute.device);
  try {
    run_optimizers(batch, closing, outputs);
  } catch (const c10::Error& error) {
    rethrow_naming_precision(error, run_.compute);
  }
}

void TrainingStep::run_optimizers(const BatchInfo& batch, WindowStatus* closing,
                                  std::span<Output> outputs) {
  const Executor::Scope executing(*run_.executor, Stage::fit, batch.batch);
  if (manual_) {
    manual_->begin_batch(batch.size);
    // The user's step asks for the backward passes and the updates itself.
    run_.strategy->take_turn(manual_->unit_of_batch(batch.size), [&] {
      outputs[0] = training_forward(run_, batch,
                                    {.manual = &*manual_, .defers_weight = guard_.gates_steps()})
                       .output;
    });
    guard_.note_weight(manual_->close_window(*closing));
  }
  for (OptimizerSet& set : turns_) {
    const size_t i = set.first();
    GradientAccumulator& window = accumulators_[i];
    const auto forward_and_backward = [&] {
      const bool resting = is_resting(turns_, set);
      const ToggledOptimizer toggled(turns_, set);
      ForwardResult result = training_forward(
          run_, batch,
          {.optimizer_idx = i, .resting = resting, .defers_weight = guard_.gates_steps()});
      const DeviceScalar weight = result.loss.defined() ? result.weight : 0;
      guard_.note_weight(weight);
      if (!weight.is(0)) {
        const DeviceScalar scale = window.add_batch(weight);
        optimization_.backward(batch, result.loss, i,
                               {.scale = scale,
                                .unit = window.unit(),
                                .closes_window = closing != nullptr,
                                .counts = weight.counts()});
        window.keep_loss(std::move(result.loss), closing != nullptr);
      }
      return std::move(result.output);
    };

    begin_turn(set);
    run_.strategy->take_turn(1, [&] { outputs[i] = forward_and_backward(); });
    if (closing) {
      update(set, *closing, [&] { run_.strategy->take_turn(1, [&] { forward_and_backward(); }); });
    } else {
      switch_gradients(set);
    }
  }
  if (closing) end_window();
}

void TrainingStep::update(OptimizerSet& set, WindowStatus& status,
                          c10::function_ref<void()> repeat) {
  const size_t index = set.first();
  const WorkClock::Scope optimizing(run_.clock, Phase::optimizer);
  const torch::Tensor loss = reduce_gradients(index, status);
  if (optimization_.probe()) {
    if (loss.defined()) optimization_.probe_update(index);
    return;
  }
  const auto closure = [&] {
    if (batches_per_window_ > 1) {
      fail(
          "fit: optimizer {} evaluates the loss several times in a step, as LBFGS does, so "
          "accumulate_grad_batches must be 1",
          index);
    }
    repeat();
    WindowStatus unused;
    torch::Tensor again = reduce_gradients(index, unused);
    if (!again.defined())
      fail("training_step: optimizer {} evaluated the loss again, but the step returned none",
           index);
    return again;
  };
  if (loss.defined() && optimization_.prepare_gradients(index))
    optimization_.step(index, loss, closure);
  if (!status.had_batch) return;
  for (const size_t member : set.members()) run_.optimizer(member).advance(Interval::step);
}

void TrainingStep::close_window(WindowStatus& status) {
  // A rank without a batch must update with the same kernels as the others.
  const Executor::Scope executing(*run_.executor);
  if (manual_) manual_->close_window(status);
  for (OptimizerSet& set : turns_) {
    begin_turn(set);
    update(set, status, /*repeat=*/[] {});
  }
  end_window();
}

void TrainingStep::settle() {
  guard_.settle();
  optimization_.settle();
}

void TrainingStep::end_window() {
  // No exchange of gradients need follow a manual step's last backward pass.
  if (manual_ && guard_.drops_on_device()) run_.group().all_reduce(guard_.gate(), Combine::max);
  guard_.end_window();
  run_.window_dropped = optimization_.take_all_refused();
  run_.window_dropped_on_device = optimization_.take_all_refused_on_device();
}

State TrainingStep::save_window() {
  State window{{"ranks", run_.group().size()}, {"guard", guard_.save_window()}};
  for (OptimizerSet& set : turns_) {
    State of_set = accumulators_[set.first()].save(set.parameters());
    of_set.set("overflowed", optimization_.has_overflowed(set.first()));
    window.set(window_key(set), of_set);
  }
  return window;
}

void TrainingStep::load_window(const State& window) {
  if (!std::exchange(has_loaded_window_, true)) begin_window();
  guard_.load_window(window.get<State>("guard"), window.get<int>("ranks") == run_.group().size());
  for (OptimizerSet& set : turns_) {
    const size_t i = set.first();
    if (!window.contains(window_key(set))) {
      if (run_.group().rank() == 0) {
        warn(
            "fit: the checkpoint's open accumulation window has no gradients for optimizer {}, "
            "which is new or shares its loss with others than before, so its first step uses "
            "fewer batches",
            i);
      }
      continue;
    }
    const auto saved = window.get<State>(window_key(set));
    // Not through begin_turn, since the hook before zero_grad has run for this window.
    if (accumulators_[i].open()) {
      for (const size_t member : set.members()) run_.optimizer(member).zero_grad();
    } else {
      switch_gradients(set);
    }
    accumulators_[i].absorb(
        saved, set.parameters(),
        guard_.gates_steps() ? std::optional(run_.compute.device) : std::nullopt);
    switch_gradients(set);
    if (saved.get<bool>("overflowed")) optimization_.note_overflow(i);
  }
}

State TrainingStep::save_summed_gradients() {
  State sums;
  for (OptimizerSet& set : turns_)
    sums.set(window_key(set), run_.strategy->save_summed_gradients(set.first(), set.parameters()));
  return sums;
}

void TrainingStep::load_summed_gradients(const State& sums) {
  ProcessGroup& group = run_.group();
  for (OptimizerSet& set : turns_) {
    if (!sums.contains(window_key(set))) continue;
    const auto saved = sums.get<State>(window_key(set));
    if (run_.strategy->is_sharded()) {
      run_.strategy->load_summed_gradients(set.first(), set.parameters(), saved);
      continue;
    }
    // They are the sum of all ranks' gradients, so one rank takes them.
    GradientAccumulator& window = accumulators_[set.first()];
    if (least_over_ranks(group, window.total_weight().read() > 0 ? group.rank() : group.size()) !=
        group.rank())
      continue;
    switch_gradients(set);
    window.add_gradients(saved, /*unit=*/1, set.parameters());
    switch_gradients(set);
  }
}

void TrainingStep::begin_turn(OptimizerSet& set) {
  if (accumulators_[set.first()].open()) {
    optimization_.zero_grad(set.first());
  } else {
    switch_gradients(set);
  }
}

void TrainingStep::switch_gradients(OptimizerSet& set) {
  if (turns_.size() > 1) accumulators_[set.first()].swap_gradients(set.parameters());
}

torch::Tensor TrainingStep::reduce_gradients(size_t index, WindowStatus& status) {
  GradientAccumulator& window = accumulators_[index];
  status.weight = window.total_weight();
  LocalGradients gradients{
      .optimizer_idx = index, .unit = window.unit(), .average = window.averages()};
  gradients.loss = window.close();
  return optimization_.reduce_gradients(std::move(gradients), status);
}

}  // namespace fulgur::detail
