// A parameter group's options as named values, whatever the optimizer.
#pragma once

#include <torch/optim/optimizer.h>

#include <string_view>

#include "fulgur/core/state.h"

namespace fulgur::detail {

/// Throws if "lr" or "weight_decay" is there, and is negative or not finite.
void check_common_options(std::string_view owner, const State& options);

/// Sets the options that `changes` names. Throws for an unknown name or a value of another kind.
void change_options(std::string_view owner, torch::optim::OptimizerOptions& options,
                    const State& changes);

}  // namespace fulgur::detail
