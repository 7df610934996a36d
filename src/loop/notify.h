#pragma once

#include <optional>

#include "data/source.h"
#include "hooks/run.h"
#include "loop/profiling.h"

namespace fulgur::detail {

/// Calls one hook of the module and of every callback.
template <class Event>
void notify(Run& run, void (Hooks::*hook)(Event&), std::type_identity_t<Event>&& event) {
  if (run.clock.profile()) [[unlikely]] {
    for (Hooks* hooks : run.hooks) call_profiled(run, *hooks, hook, event);
    return;
  }
  for (Hooks* hooks : run.hooks) (hooks->*hook)(event);
}

/// Sends on_metrics for a batch, and then the step values to the loggers if a row is due.
void report_batch(Run& run, bool row_due);

/// Sends on_metrics for an epoch of the current stage, and then its values to the loggers.
void report_epoch(Run& run);

/// Sends the loggers what the current stage has logged since its last row.
void send_row(Run& run, bool step_values);

/// The pass's next batch, on the run's device, with the wait on the clock if `timed`.
std::optional<SizedBatch> draw(Run& run, Pass& pass, bool timed);

/// This rank's whole pass over a stage's first loader, in the current epoch.
PassPlan plan_for(const Run& run, Stage stage, Limit limit);

}  // namespace fulgur::detail
