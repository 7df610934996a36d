#pragma once

#include <map>
#include <string>
#include <variant>

#include "fulgur/core/state.h"

namespace fulgur::detail {

using FlatValues = std::map<std::string, std::variant<bool, int64_t, double, std::string>>;

/// For formats without nesting: "outer/inner" names, and lists and tensors as YAML text.
FlatValues flattened(const State& state);

/// The state as a YAML mapping that readers of YAML 1.1 and 1.2 understand alike.
std::string to_yaml(const State& state);

}  // namespace fulgur::detail
