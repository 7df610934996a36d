#pragma once

#include <functional>

#include "fulgur/core/state.h"

namespace fulgur::detail {

/// Visits every tensor or tree in the state, at any depth.
void for_each_tree(const State& state, const std::function<void(const Tree&)>& visit);

/// The same state with every tensor replaced.
State map_tensors(const State& state,
                  const std::function<torch::Tensor(const torch::Tensor&)>& function);

bool holds_opaque(const State& state);

/// What the object's save_state writes.
State state_of(const Stateful& object);

}  // namespace fulgur::detail
