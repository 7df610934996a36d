// Finds the checkpoint that a person means, and reads what it says about itself.
#pragma once

#include <filesystem>
#include <string>

#include "checkpoint/run_search.h"
#include "fulgur/metrics/metrics.h"

namespace fulgur::detail {

/// As checkpoint_at, for the tool, where "best" and "last" mean the runs in the working directory.
CheckpointFile named_checkpoint(const std::filesystem::path& name);

/// The latest values when the file was written; of a weights-only file, just the monitored one.
Metrics metrics_in(const CheckpointFile& file);

/// The metric by which its ModelCheckpoint ranks; empty if there is none.
std::string monitor_in(const CheckpointFile& file);

}  // namespace fulgur::detail
