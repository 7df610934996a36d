#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

#include "fulgur/core/state.h"

namespace fulgur::detail {

/// Hands over the bytes of a checkpoint, in pieces and with zeros for the checksum.
void serialize(const State& state, const std::string& run_folder,
               const std::function<void(std::string_view)>& append, int64_t version = 1);

/// Writes a checkpoint durably, making its folder if need be. `run_folder` may be empty.
void write_checkpoint(const std::filesystem::path& path, const State& state,
                      const std::filesystem::path& run_folder);

}  // namespace fulgur::detail
