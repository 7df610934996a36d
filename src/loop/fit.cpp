#include "loop/fit.h"

#include <bit>

#include "core/fail.h"
#include "hooks/module_state.h"
#include "loop/agreement.h"
#include "loop/evaluation.h"
#include "loop/notify.h"
#include "loop/replicas.h"
#include "loop/saving.h"

namespace fulgur::detail {

namespace {

/// For a run with no limit at all, as in Lightning.
constexpr int64_t default_max_epochs = 1000;

void begin_epoch(Fit& fit) {
  Run& run = fit.run;
  run.metrics.begin_epoch(Stage::fit);
  notify(run, &Hooks::on_train_epoch_start, {run, Span::epoch});
  run.cursor.next = Next::train;
}

void announce_first_batch(Fit& fit, const SizedBatch& drawn) {
  const WorkClock::Scope off_the_clock(fit.run.clock, std::nullopt);
  const auto began = std::chrono::steady_clock::now();
  std::exchange(fit.before_first_batch, nullptr)(drawn);
  fit.run.started += std::chrono::steady_clock::now() - began;
}

void train_batch(Fit& fit, const SizedBatch& drawn, bool closes_window) {
  Run& run = fit.run;
  WindowEnd end{.had_batch = true, .has_more = !drawn.last};
  run.cursor.out_of_batches = drawn.last;
  const BatchInfo batch{.batch = drawn.batch, .index = run.cursor.batches, .size = drawn.size};
  const auto samples = static_cast<double>(batch.size);

  notify(run, &Hooks::on_train_batch_start, {run, batch});
  run.metrics.weigh(samples);
  fit.optimization->run_batch(batch, closes_window ? &end : nullptr, fit.batch_outputs);

  run.cursor.out_of_batches = !end.has_more;
  ++run.cursor.batches;
  if (closes_window) ++run.global_step;
  run.clock.finish_batch(batch.size);

  notify(run, &Hooks::on_train_batch_end, {run, batch, fit.batch_outputs});
  run.metrics.weigh(samples);
  for (size_t i = 0; i < fit.batch_outputs.size(); ++i) {
    Output output = std::exchange(fit.batch_outputs[i], {});
    if (run.module.module_options().keep_outputs) fit.kept_outputs[i].push_back(std::move(output));
  }
  if (closes_window) align_ranks(run, /*is_idle=*/false, end.idle);
  report_batch(run, closes_window && run.global_step % fit.settings.log_every_steps == 0);
}

/// This rank's data has ended; the window may have batches all the same, here or elsewhere.
void close_short_window(Fit& fit, int64_t last_batch_size) {
  Run& run = fit.run;
  WindowEnd end{.had_batch = last_batch_size > 0, .idle = true};
  if (end.had_batch || run.group->is_shared()) fit.optimization->close_window(end);
  run.cursor.out_of_batches = !end.has_more;
  if (!end.had_batch) {
    if (run.cursor.batches == 0) fail_empty(source_of(fit.train), training_plan(fit));
    return;
  }
  align_ranks(run, /*is_idle=*/true, end.idle);
  run.metrics.weigh(static_cast<double>(last_batch_size));
  if (last_batch_size == 0) ++run.cursor.batches;
  report_batch(run, ++run.global_step % fit.settings.log_every_steps == 0);
}

bool validation_is_due(const Fit& fit) {
  const Run& run = fit.run;
  if (!run.validates) return false;
  if (const auto steps = fit.settings.validate_every_steps) {
    return run.global_step % *steps == 0 && run.global_step != run.cursor.validated_at;
  }
  return run.cursor.out_of_batches &&
         (run.cursor.epoch + 1) % fit.settings.validate_every_epochs == 0;
}

Next after_validation(const Cursor& cursor) {
  return cursor.out_of_batches ? Next::end_epoch : Next::train;
}

void train_window(Fit& fit) {
  Run& run = fit.run;
  Cursor& cursor = run.cursor;
  if (!fit.pass) {
    const WorkClock::Scope waiting(run.clock, Phase::data);
    PassPlan plan = training_plan(fit);
    plan.read_ahead = std::exchange(fit.read_ahead, {});
    fit.pass = source_of(fit.train).open(plan);
    run.num_batches = fit.pass->num_batches();
  }

  fit.optimization->begin_window();
  const int64_t window = fit.settings.accumulate_batches;
  const int64_t batches_before = cursor.batches;
  for (int64_t done = 1, last_batch_size = 0;; ++done) {
    const std::optional<SizedBatch> drawn = draw(run, *fit.pass, /*timed=*/true);
    if (done == 1) warn_of_twin_streams(run, source_of(fit.train), drawn);
    if (!drawn) {
      close_short_window(fit, last_batch_size);
      break;
    }
    if (fit.before_first_batch) announce_first_batch(fit, *drawn);
    last_batch_size = drawn->size;
    const bool closes_window = drawn->last || done == window;
    train_batch(fit, *drawn, closes_window);
    if (closes_window) break;
  }
  if (!run.module.module_options().automatic_optimization &&
      (cursor.out_of_batches || std::has_single_bit(static_cast<uint64_t>(run.global_step))))
    check_same_weights(run);

  if (cursor.out_of_batches) {
    fit.pass.reset();
  } else {
    // The same on every rank, also on one that has run out.
    cursor.batches = batches_before + window;
    cursor.samples += window * fit.pass->samples_per_round();
  }
  cursor.next = validation_is_due(fit) ? Next::validate : after_validation(cursor);
}

void validate(Fit& fit) {
  Run& run = fit.run;
  fit.optimization->settle();
  if (run.validates) {
    // A cancelled validation is taken back, so that a resumed run makes it once, whole.
    const State before = run.stop_token.stop_possible() ? capture_hooks(run).clone() : State();
    if (!evaluate(run, Stage::validate, fit.validation, fit.settings.val_limit).finished) {
      if (!before.empty()) rewind_hooks(run, before);
      return;
    }
    run.cursor.validated_at = run.global_step;
  }
  run.cursor.next = after_validation(run.cursor);
}

/// The epoch's figures and hooks, for all of it or for the part done.
void sum_up_epoch(Fit& fit) {
  Run& run = fit.run;
  fit.optimization->settle();
  publish_epoch(run);
  notify_epoch_end(run, &Hooks::on_train_epoch_end,
                   {run, run.module.module_options().keep_outputs ? &fit.kept_outputs : nullptr});
  report_epoch(run);
}

void end_epoch(Fit& fit) {
  Run& run = fit.run;
  sum_up_epoch(fit);
  for (auto& outputs : fit.kept_outputs) outputs.clear();
  for (ManagedOptimizer& optimizer : run.optimizers) optimizer.advance(Interval::epoch);
  run.cursor = {.epoch = run.cursor.epoch + 1, .validated_at = run.cursor.validated_at};
}

Wishes gather_wishes(const Fit& fit) {
  Run& run = fit.run;
  run.writer.check();
  const Wishes wishes =
      agree(run, {.signal = fit.signals ? fit.signals->pending() : 0,
                  .cancelled = run.stop_token.stop_requested(),
                  .stop = run.stop_requested,
                  .out_of_time = run.limits.max_time && run.time_used() >= *run.limits.max_time,
                  .save = run.writer.has_requests()});
  if (wishes.signal != 0 && fit.signals) fit.signals->adopt(wishes.signal);
  return wishes;
}

std::optional<StopReason> interruption(const Wishes& wishes) {
  if (wishes.signal != 0) return StopReason::signal;
  return wishes.cancelled ? std::optional(StopReason::cancelled) : std::nullopt;
}

std::optional<StopReason> reason_to_stop(const Run& run, const Wishes& wishes) {
  if (const auto reason = interruption(wishes)) return reason;
  // A validation or an epoch's end that is due belongs to the work already done.
  if (run.cursor.next == Next::validate || run.cursor.next == Next::end_epoch) return std::nullopt;

  const RunLimits& limits = run.limits;
  const bool unlimited = !limits.max_epochs && !limits.max_steps && !limits.max_time;
  if (limits.max_steps && run.global_step >= *limits.max_steps) return StopReason::max_steps;
  if ((limits.max_epochs || unlimited) &&
      run.cursor.epoch >= limits.max_epochs.value_or(default_max_epochs)) {
    return StopReason::max_epochs;
  }
  if (wishes.stop && run.cursor.epoch >= limits.min_epochs && run.global_step >= limits.min_steps) {
    return StopReason::requested;
  }
  if (wishes.out_of_time) return StopReason::max_time;
  return std::nullopt;
}

/// Figures for an epoch that was left in the middle. The cursor stays inside that epoch.
void wrap_up(Fit& fit) {
  Run& run = fit.run;
  run.wrapped_up = true;
  if (run.cursor.batches > 0 && run.cursor.validated_at != run.global_step) validate(fit);
  if (!interruption(gather_wishes(fit))) sum_up_epoch(fit);
}

StopReason run_to_a_stop(Fit& fit) {
  const WorkClock::Scope in_hooks(fit.run.clock, Phase::hooks);
  while (true) {
    // The safe point. A stop goes first here only so that its save shares the snapshot.
    const Wishes wishes = gather_wishes(fit);
    if (const auto reason = reason_to_stop(fit.run, wishes)) return *reason;
    if (wishes.save) save_requested(fit);
    switch (fit.run.cursor.next) {
      case Next::begin_epoch:
        begin_epoch(fit);
        break;
      case Next::train:
        train_window(fit);
        break;
      case Next::validate:
        validate(fit);
        break;
      case Next::end_epoch:
        end_epoch(fit);
        break;
    }
  }
}

void stop(Fit& fit, StopReason reason) {
  Run& run = fit.run;
  fit.optimization->settle();
  notify(run, &Hooks::on_before_stop, {run, reason});
  save_if_requested(fit);
  if (fit.at_last_safe_point) fit.at_last_safe_point();
  fit.pass.reset();

  if (!interruption(gather_wishes(fit)) && run.cursor.next == Next::train) wrap_up(fit);
  save_if_requested(fit);
  run.writer.finish();
  run.group->barrier();
}

}  // namespace

StopReason train(Fit& fit) {
  Run& run = fit.run;
  notify(run, &Hooks::on_train_start, {run, Span::run});
  fit.flags_at_start = module_flags(run.module);
  if (fit.after_start_hooks) {
    std::exchange(fit.after_start_hooks, nullptr)();
  } else {
    separate_random_streams(run);
  }
  run.started = std::chrono::steady_clock::now();
  run.first_step = run.global_step;

  const std::optional<StopReason> at_once =
      run.origin ? reason_to_stop(run, gather_wishes(fit)) : std::nullopt;
  if (at_once && at_once != StopReason::signal && at_once != StopReason::cancelled) {
    inform("fit: restored at step {}, where the run is over; nothing is left to train",
           run.first_step);
  }
  // Even then it wraps up, which `last` does not hold, and so ends with the same figures.
  const StopReason reason = at_once ? *at_once : run_to_a_stop(fit);
  stop(fit, reason);
  rejoin_random_streams(run);
  notify(run, &Hooks::on_train_end, {run, Span::run});
  return reason;
}

}  // namespace fulgur::detail
