#include "trainer/entry_points.h"

#include <cstring>

#include "core/fail.h"
#include "loop/evaluation.h"
#include "loop/fit.h"
#include "loop/lifecycle.h"
#include "loop/notify.h"
#include "loop/restore.h"
#include "loop/saving.h"
#include "trainer/channels_last.h"
#include "trainer/fast_dev_run.h"
#include "trainer/find_checkpoint.h"
#include "trainer/model_checks.h"
#include "trainer/settings.h"

namespace fulgur::detail {

namespace {

void with_data(Run& run, DataModule& data, const std::optional<CheckpointFile>& checkpoint,
               const std::function<void()>& work) {
  const Stage stage = run.entry;
  run.data = &data;
  data.prepare_data();
  data.setup(stage);
  try {
    // Before any loader is made, as the state may decide how the data is split.
    if (const State saved = checkpoint ? checkpoint->read("data") : State(); !saved.empty())
      data.load_state(saved);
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

void pass_signal_on(SignalScope& signals) {
  if (const int signal = signals.close(); signal != 0) {
    throw Interrupted(fmt::format("fit: stopped by signal {} ({})", signal, strsignal(signal)),
                      signal);
  }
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
  std::optional<SignalScope> signals;
  std::optional<CheckpointFile> checkpoint = open_checkpoint(session, run, options.ckpt_path);
  const auto work = [&](Fit& fit) {
    notify(run, &Hooks::on_fit_start, {run, Span::run});
    if (!run.origin) {
      check_model(session, fit);
      check_sanity(fit);
    }
    // Until now there was nothing to save, so a signal could take its usual course.
    if (trainer.handle_signals) fit.signals = &signals.emplace();
    fit.at_last_safe_point = [&] { session.finished_fit() = FinishedFit(fit); };
    reason = train(fit);
    notify(run, &Hooks::on_fit_end, {run, Span::run});
    save_if_requested(fit);
  };
  try {
    with_data(run, data, checkpoint, [&] {
      Fit fit{.run = run,
              .settings = settings,
              .train = data.train_dataloader(),
              .validation = data.val_dataloader()};
      const auto set_up = [&] {
        if (trainer.channels_last) make_channels_last(module);
        prepare(fit);
        if (checkpoint) restore(fit, *std::exchange(checkpoint, std::nullopt));
        if (dev_run) cut_to_one_batch(fit);
      };
      with_lifecycle(run, set_up, [&] { work(fit); });
    });
  } catch (const std::exception& error) {
    // The signal is about to end the process, and the exception with it.
    if (signals && signals->pending() != 0) warn("{}", error.what());
    throw;
  }
  if (signals) pass_signal_on(*signals);
  return {run, dev_run && reason != StopReason::cancelled ? StopReason::fast_dev_run : reason};
}

EvaluationResult run_evaluation(Session& session, Stage stage, Module& module, DataModule& data,
                                const RunOptions& options) {
  const TrainerOptions& trainer = session.options();
  const Session::ActiveRun active(session, module, stage, options);
  Run& run = active.run();

  std::vector<Output> predictions;
  const std::optional<CheckpointFile> checkpoint = open_checkpoint(session, run, options.ckpt_path);
  with_data(run, data, checkpoint, [&] {
    const Loaders loaders = loaders_for(data, stage);
    with_lifecycle(
        run,
        [&] {
          if (trainer.channels_last) make_channels_last(module);
          if (!checkpoint) return;
          restore(run, *checkpoint);
          // The last fit's optimizers no longer go with these weights.
          session.finished_fit() = {};
        },
        [&] {
          const Limit limit = evaluation_limit(trainer, stage);
          if (limit.is_zero()) return;
          Evaluated evaluated = evaluate(run, stage, loaders, limit);
          if (stage == Stage::predict) predictions = std::move(evaluated.outputs.front());
          save_if_requested(run);
        });
  });
  return {.metrics = run.metrics.all(), .predictions = std::move(predictions)};
}

}  // namespace fulgur::detail
