#include "trainer/entry_points.h"

#include "core/fail.h"
#include "loop/evaluation.h"
#include "loop/fit.h"
#include "loop/lifecycle.h"
#include "loop/notify.h"
#include "trainer/channels_last.h"
#include "trainer/fast_dev_run.h"
#include "trainer/model_checks.h"
#include "trainer/settings.h"

namespace fulgur::detail {

namespace {

void with_data(DataModule& data, Stage stage, const std::function<void()>& work) {
  data.prepare_data();
  data.setup(stage);
  try {
    work();
  } catch (...) {
    despite_failure([&] { data.teardown(stage); });
    throw;
  }
  data.teardown(stage);
}

Loaders loaders_for(DataModule& data, Stage stage) {
  if (stage == Stage::predict) return data.predict_dataloader();
  Loaders loaders = stage == Stage::validate ? data.val_dataloader() : data.test_dataloader();
  if (loaders.empty()) {
    fail("{}: there is no loader; pass one, or override the DataModule's {}_dataloader",
         stage == Stage::validate ? "validate" : "test", stage == Stage::validate ? "val" : "test");
  }
  return loaders;
}

}  // namespace

FitResult run_fit(Session& session, Module& module, DataModule& data, const RunOptions& options) {
  const TrainerOptions& trainer = session.options();
  const FitSettings settings = fit_settings(trainer);
  const Session::ActiveRun active(session, module, Stage::fit, options);
  Run& run = active.run();
  // The caller's thread may have switched gradients off for its own purposes.
  const torch::AutoGradMode with_grad(true);

  const bool dev_run = trainer.fast_dev_run == FastDevRun::only;
  StopReason reason = StopReason::cancelled;
  with_data(data, Stage::fit, [&] {
    Fit fit{.run = run,
            .settings = settings,
            .train = data.train_dataloader(),
            .validation = data.val_dataloader()};
    with_lifecycle(
        run,
        [&] {
          if (trainer.channels_last) make_channels_last(module);
          prepare(fit);
          if (dev_run) cut_to_one_batch(fit);
        },
        [&] {
          notify(run, &Hooks::on_fit_start, {run, Span::run});
          check_model(session, fit);
          check_sanity(fit);
          reason = train(fit);
          notify(run, &Hooks::on_fit_end, {run, Span::run});
        });
  });
  return {run, dev_run && reason != StopReason::cancelled ? StopReason::fast_dev_run : reason};
}

EvaluationResult run_evaluation(Session& session, Stage stage, Module& module, DataModule& data,
                                const RunOptions& options) {
  const TrainerOptions& trainer = session.options();
  const Session::ActiveRun active(session, module, stage, options);
  Run& run = active.run();

  std::vector<Output> predictions;
  with_data(data, stage, [&] {
    const Loaders loaders = loaders_for(data, stage);
    with_lifecycle(
        run,
        [&] {
          if (trainer.channels_last) make_channels_last(module);
        },
        [&] {
          const Limit limit = evaluation_limit(trainer, stage);
          if (limit.is_zero()) return;
          Evaluated evaluated = evaluate(run, stage, loaders, limit);
          if (stage == Stage::predict) predictions = std::move(evaluated.outputs.front());
        });
  });
  return {.metrics = run.metrics.all(), .predictions = std::move(predictions)};
}

}  // namespace fulgur::detail
