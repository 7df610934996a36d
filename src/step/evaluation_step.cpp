#include "step/evaluation_step.h"

#include "core/tensors.h"
#include "step/autocast.h"
#include "step/executor.h"
#include "step/forward.h"
#include "step/type_errors.h"

namespace fulgur::detail {

namespace {

Output evaluation_forward(Run& run, const Batch& batch, Step& step) try {
  Module& module = run.module;
  if (run.stage == Stage::validate)
    return module.validation_step_end(module.validation_step(batch, step), step);
  if (run.stage == Stage::test) return module.test_step_end(module.test_step(batch, step), step);
  return module.predict_step(batch, step);
} catch (const c10::Error& error) {
  rethrow_naming_precision(error, run.compute);
}

}  // namespace

Output evaluation_step(Run& run, const BatchInfo& batch) {
  const WorkClock::Scope stepping(run.clock, evaluation_phase(run, Phase::step));
  const Executor::Scope executing(*run.executor, run.stage, batch.batch);
  const Autocast mixed(run.compute, true);
  StepState state{.defers_weight = run.compute.defers_reads && run.mode != RunMode::trial};
  Step step(run, batch, state);
  const Output output = evaluation_forward(run, batch.batch, step);
  weigh_logged(run, state.weight_of(batch));
  return detached(output);
}

}  // namespace fulgur::detail
