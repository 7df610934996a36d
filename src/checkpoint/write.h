#pragma once

#include <filesystem>

#include "fulgur/core/state.h"

namespace fulgur::detail {

/// Writes a checkpoint durably, making its folder if need be. `run_folder` may be empty.
void write_checkpoint(const std::filesystem::path& path, const State& state,
                      const std::filesystem::path& run_folder);

}  // namespace fulgur::detail
