#pragma once

#include <string>

#include "fulgur/core/state.h"

namespace fulgur::detail {

/// The state as a YAML mapping that readers of YAML 1.1 and 1.2 understand alike.
std::string to_yaml(const State& state);

}  // namespace fulgur::detail
