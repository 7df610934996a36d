#pragma once

#include "checkpoint/checkpoint_file.h"
#include "hooks/run.h"

namespace fulgur::detail {

/// The file's weights that the run is to start from, or an error if they are for another model.
/// Base weights that the module has already are among them, as checksums.
/// In a fit, those that the module has yet to register are loaded once it has.
StoredWeights weights_to_restore(Run& run, const CheckpointFile& file);

}  // namespace fulgur::detail
