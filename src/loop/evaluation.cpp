#include "loop/evaluation.h"

#include <algorithm>

#include "core/random.h"
#include "core/scoped_value.h"
#include "core/tensors.h"
#include "hooks/module_state.h"
#include "loop/agreement.h"
#include "loop/autocast.h"
#include "loop/notify.h"
#include "loop/replicas.h"

namespace fulgur::detail {

namespace {

/// All that the three kinds of evaluation differ in.
struct StageCalls {
  Output (Module::*step)(const Batch&, Step&);
  Output (Module::*step_end)(Output, Step&);
  void (Hooks::*start)(Context&);
  void (Hooks::*epoch_start)(Context&);
  void (Hooks::*batch_start)(BatchContext&);
  void (Hooks::*batch_end)(BatchEnd&);
  void (Hooks::*epoch_end)(EpochEnd&);
  void (Hooks::*end)(Context&);
};

constexpr StageCalls validation_calls{
    &Module::validation_step,          &Module::validation_step_end,
    &Hooks::on_validation_start,       &Hooks::on_validation_epoch_start,
    &Hooks::on_validation_batch_start, &Hooks::on_validation_batch_end,
    &Hooks::on_validation_epoch_end,   &Hooks::on_validation_end};
constexpr StageCalls test_calls{&Module::test_step,          &Module::test_step_end,
                                &Hooks::on_test_start,       &Hooks::on_test_epoch_start,
                                &Hooks::on_test_batch_start, &Hooks::on_test_batch_end,
                                &Hooks::on_test_epoch_end,   &Hooks::on_test_end};
constexpr StageCalls predict_calls{&Module::predict_step,          nullptr,
                                   &Hooks::on_predict_start,       &Hooks::on_predict_epoch_start,
                                   &Hooks::on_predict_batch_start, &Hooks::on_predict_batch_end,
                                   &Hooks::on_predict_epoch_end,   &Hooks::on_predict_end};

const StageCalls& calls_of(Stage stage) {
  if (stage == Stage::validate) return validation_calls;
  return stage == Stage::test ? test_calls : predict_calls;
}

/// Within a fit, the clock belongs to training and stands still.
std::optional<Phase> timed(const Run& run, Phase phase) {
  return run.entry == Stage::fit ? std::nullopt : std::optional(phase);
}

Output run_step(Run& run, const StageCalls& calls, const BatchInfo& batch) {
  const WorkClock::Scope stepping(run.clock, timed(run, Phase::step));
  const Autocast mixed(run, true);
  StepState state;
  Step step(run, batch, state);
  Output output = (run.module.*calls.step)(batch.batch, step);
  if (calls.step_end) output = (run.module.*calls.step_end)(std::move(output), step);
  run.visible_metrics->weigh(state.loss_weight.value_or(batch.size));
  return detached(output);
}

Output evaluate_batch(Run& run, const BatchInfo& batch) {
  const StageCalls& calls = calls_of(run.stage);
  const auto samples = static_cast<double>(batch.size);
  notify(run, calls.batch_start, {run, batch});
  run.visible_metrics->weigh(samples);
  Output output = run_step(run, calls, batch);
  if (run.entry != Stage::fit) run.clock.finish_batch(batch.size);
  notify(run, calls.batch_end, {run, batch, {&output, 1}});
  run.visible_metrics->weigh(samples);
  report_batch(run, /*row_due=*/true);
  return output;
}

/// False if the run was cancelled.
bool evaluate_loader(Run& run, const Loaders& loaders, const PassPlan& plan,
                     std::vector<Output>* kept) {
  const Source& source = source_of(loaders[plan.loader_idx]);
  const std::unique_ptr<Pass> pass = source.open(plan);
  const ScopedValue length(run.num_batches, pass->num_batches());
  for (int64_t index = 0;; ++index) {
    const std::optional<SizedBatch> drawn = draw(run, *pass, run.entry != Stage::fit);
    if (index == 0 && plan.loader_idx == 0) warn_of_twin_streams(run, source, drawn);
    // A rank's share of a small dataset may well be empty.
    const bool must_have_batches =
        !run.group->is_shared() || (source.options().shard && pass->num_batches() == 0);
    if (!drawn && index == 0 && must_have_batches) fail_empty(source, plan);
    if (!drawn) return true;
    if (run.stop_token.stop_requested()) return false;
    Output output = evaluate_batch(run, {.batch = drawn->batch,
                                         .index = index,
                                         .size = drawn->size,
                                         .loader_idx = plan.loader_idx,
                                         .several_loaders = loaders.size() > 1});
    // Predictions are many, and would fill a GPU.
    if (kept && run.stage == Stage::predict && !run.device.is_cpu())
      output = output.map([](const torch::Tensor& tensor) { return tensor.cpu(); });
    if (kept) kept->push_back(std::move(output));
  }
}

Evaluated evaluate_up_to(Run& run, Stage stage, const Loaders& loaders, Limit limit,
                         std::optional<int64_t> most_batches) {
  const ScopedValue in_stage(run.stage, stage);
  const WorkClock::Scope in_hooks(run.clock, timed(run, Phase::hooks));
  // Predictions may be samples, which a second call must not repeat.
  std::optional<RandomStateGuard> random;
  if (stage != Stage::predict) random.emplace(run.device);
  const ModeGuard modes(run.module);
  run.module.eval();
  const torch::NoGradGuard no_grad;

  const StageCalls& calls = calls_of(stage);
  const bool keep =
      stage == Stage::predict ? run.keeps_predictions : run.module.module_options().keep_outputs;
  Evaluated result{.finished = true, .outputs = std::vector<std::vector<Output>>(loaders.size())};
  run.visible_metrics->begin_epoch(stage);
  notify(run, calls.start, {run, Span::run});
  notify(run, calls.epoch_start, {run, Span::epoch});
  for (size_t i = 0; i < loaders.size() && result.finished; ++i) {
    PassPlan plan = plan_for(run, stage, limit);
    plan.loader_idx = i;
    if (most_batches) {
      const int64_t allowed = source_of(loaders[i]).num_batches(plan).value_or(*most_batches);
      plan.limit = Limit::batches(std::min(allowed, *most_batches));
    }
    result.finished = evaluate_loader(run, loaders, plan, keep ? &result.outputs[i] : nullptr);
  }
  result.finished = !on_any_rank(run, !result.finished);
  // Figures of part of the data would pass for those of all of it.
  if (result.finished) {
    publish_epoch(run);
    notify_epoch_end(run, calls.epoch_end, {run, keep ? &result.outputs : nullptr});
    report_epoch(run);
  }
  notify(run, calls.end, {run, Span::run});
  send_row(run, /*step_values=*/false);
  return result;
}

}  // namespace

Evaluated evaluate(Run& run, Stage stage, const Loaders& loaders, Limit limit) {
  return evaluate_up_to(run, stage, loaders, limit, std::nullopt);
}

void check_sanity(Run& run, const Loaders& loaders, Limit limit, int64_t most_batches) {
  MetricStore scratch;
  const ScopedValue hidden(run.visible_metrics, &scratch);
  const ScopedValue checking(run.sanity_checking, true);
  const RandomStateGuard random(run.device);
  notify(run, &Hooks::on_sanity_check_start, {run, Span::run});
  evaluate_up_to(run, Stage::validate, loaders, limit, most_batches);
  notify(run, &Hooks::on_sanity_check_end, {run, Span::run});
}

}  // namespace fulgur::detail
