#pragma once

#include "checkpoint/checkpoint_file.h"
#include "loop/fit.h"

namespace fulgur::detail {

/// This rank's state of the DataModule.
State saved_data_state(const Run& run, const CheckpointFile& file);

/// Restores what evaluation needs. The weights change last, and only if all else went well.
void restore(Run& run, const CheckpointFile& file);

/// Puts a prepared fit where the checkpoint's run was, and says what will not be exact.
void restore(Fit& fit, const CheckpointFile& file);

}  // namespace fulgur::detail
