// What the ranks settle between them, so that each takes the same path through the loop.
#pragma once

#include "hooks/run.h"

namespace fulgur::detail {

/// What any rank wants at a safe point.
struct Wishes {
  int signal = 0;
  bool cancelled = false;
  bool stop = false;
  bool out_of_time = false;
  bool save = false;
};

Wishes agree(Run& run, const Wishes& own);
bool on_any_rank(Run& run, bool own);

/// Gives every rank rank 0's weights, buffers and loader seed, once it has checked that they fit.
void start_from_rank_zero(Run& run);

/// Ranks that were seeded alike would otherwise draw the same dropout masks and noise.
void separate_random_streams(Run& run);
/// So that the program goes on alike on all ranks.
void rejoin_random_streams(Run& run);

/// Ends the current stage's epoch in the metric store, with the sums of all ranks. Of the metric
/// objects, it totals up those that were logged in that span.
void publish_epoch(Run& run, Span logged_in = Span::batch);
/// This rank's totals of training's metric objects, for a checkpoint. Every rank must call it.
State save_metric_objects(Run& run);
/// Sends an epoch's last hook. What the module logs there is reduced before callbacks see it.
void notify_epoch_end(Run& run, void (Hooks::*hook)(EpochEnd&), EpochEnd&& event);

/// All ranks' predictions, in the order of one process.
std::vector<Output> gather_predictions(Run& run, std::vector<Output> own);

}  // namespace fulgur::detail
