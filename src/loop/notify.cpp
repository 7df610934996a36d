#include "loop/notify.h"

#include "loop/plateau.h"

namespace fulgur::detail {

void report_batch(Run& run, bool row_due) {
  if (run.sanity_checking) return;
  notify(run, &Hooks::on_metrics, {run, /*ends_epoch=*/false});
  if (row_due) send_row(run, /*step_values=*/true);
}

void report_epoch(Run& run) {
  if (run.sanity_checking) return;
  notify(run, &Hooks::on_metrics, {run, /*ends_epoch=*/true});
  show_schedules_their_monitors(run);
  run.metrics.mark_seen();
  send_row(run, /*step_values=*/false);
}

void send_row(Run& run, bool step_values) {
  if (run.loggers.empty()) return;
  // An evaluation offers a row after each batch, which is seldom worth waiting for the device.
  if (!step_values || run.stage == Stage::fit || run.metrics.holds_back_step_values())
    run.metrics.settle();
  const Metrics values = run.metrics.take_row(run.stage, step_values);
  if (values.empty()) return;
  LogRow row(run, values);
  for (Logger* logger : run.loggers) {
    Profile* profile = run.clock.profile();
    const auto begin = profile ? std::chrono::steady_clock::now() : Profile::Time();
    logger->log_metrics(row);
    if (profile) profile->add_hook(typeid(*logger), "log_metrics", begin);
  }
}

std::optional<SizedBatch> draw(Run& run, Pass& pass, bool timed) {
  const WorkClock::Scope waiting(run.clock, timed ? std::optional(Phase::data) : std::nullopt);
  std::optional<SizedBatch> drawn = pass.next();
  if (drawn) drawn->batch = run.placed(drawn->batch);
  return drawn;
}

PassPlan plan_for(const Run& run, Stage stage, Limit limit) {
  return {.seed = run.seed,
          .epoch = run.cursor.epoch,
          .stage = stage,
          .limit = limit,
          .rank = run.group->rank(),
          .world_size = run.group->size(),
          .pin_memory = run.device.is_cuda()};
}

}  // namespace fulgur::detail
