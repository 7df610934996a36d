#pragma once

#include "optim/optimizer_state.h"

namespace fulgur::detail {

/// What a user's optimizer writes in LibTorch's own `save`, as plain values, with the addresses of
/// parameters turned into names. No TorchScript is written or read.
State save_through_archive(const torch::optim::Optimizer& optimizer, const ParameterNames& names);
void load_through_archive(torch::optim::Optimizer& optimizer, const State& state,
                          const ParameterNames& names);

}  // namespace fulgur::detail
