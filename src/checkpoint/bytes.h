#pragma once

#include <string>

#include "fulgur/core/state.h"

namespace fulgur::detail {

/// A State in the checkpoints' encoding, to be sent to another process.
std::string to_bytes(const State& state);
State from_bytes(std::string bytes);

}  // namespace fulgur::detail
