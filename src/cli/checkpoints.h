// Finds the checkpoint that a person means, and reads what it says about itself.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/checkpoint_file.h"
#include "fulgur/metrics/metrics.h"

namespace fulgur::detail {

enum class Pick { best, last };

/// The runs in a root or in its fulgur_logs, newest first; for any other folder, itself.
std::vector<std::filesystem::path> runs_in(const std::filesystem::path& folder);

/// From the first of the runs that has one.
std::optional<CheckpointFile> pick_checkpoint(const std::vector<std::filesystem::path>& runs,
                                              Pick pick);

/// The file itself, or else the pick among the runs in that folder; an error if there is none.
CheckpointFile checkpoint_at(const std::filesystem::path& path, Pick pick);

/// The same for the tool, where "best" and "last" mean the runs in the working directory.
CheckpointFile named_checkpoint(const std::filesystem::path& name);

/// The latest values when the file was written; of a weights-only file, just the monitored one.
Metrics metrics_in(const CheckpointFile& file);

/// The metric by which its ModelCheckpoint ranks; empty if there is none.
std::string monitor_in(const CheckpointFile& file);

}  // namespace fulgur::detail
