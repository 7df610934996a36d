// A run as a State, in the sections of docs/checkpoint-format.md. Tensors are shared, not copied.
#pragma once

#include "loop/fit.h"

namespace fulgur::detail {

/// The sections "module" and "callbacks".
State capture_hooks(const Run& run);
void restore_hooks(Run& run, const State& state);
/// The same for a state that was captured in this run.
void rewind_hooks(Run& run, const State& state);

/// Notes how a prepared fit starts, before any restore, so that checkpoints can say what changed.
void record_start(Fit& fit);

/// All that evaluation needs: a weights-only checkpoint.
State capture_model(const Run& run);
/// Before the last saves of a fit: reads all base weights, to be sure that they are unchanged.
void verify_base_weights(Run& run);
/// Sets "weights" to what the module holds, and "training_weights" if that is an average.
void capture_weights(const Module& module, const ActiveWeights& active, State& state);
/// All that a fit is, at a safe point. All ranks take part, and it is whole on rank 0.
State capture(Fit& fit);
/// What a fit must share with the one before it to go on exactly.
State describe_setup(const Fit& fit);

/// Starts the writes that hooks on any rank have asked for.
void save_requested(Fit& fit);
/// The same where the ranks have yet to agree that there are any. Throws if a write has failed.
void save_if_requested(Fit& fit);
void save_if_requested(Run& run);

}  // namespace fulgur::detail
