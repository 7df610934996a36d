#pragma once

#include <filesystem>
#include <optional>

#include "checkpoint/checkpoint_file.h"
#include "trainer/session.h"

namespace fulgur::detail {

/// Opens the file that `ckpt_path` means, sets the run's origin and, if the run goes on from where
/// another ended, takes over that one's folder. Nothing for a fit that is to start afresh.
/// Rank 0 decides for all, the run's folder too.
std::optional<CheckpointFile> open_checkpoint(const Session& session, Run& run,
                                              const std::filesystem::path& ckpt_path);

}  // namespace fulgur::detail
