#pragma once

#include <vector>

#include "core/process_group.h"
#include "fulgur/core/state.h"

namespace fulgur::detail {

/// Every rank's state, on rank 0 or on all; elsewhere none. Opaque values arrive as nothing.
std::vector<State> gather_states(ProcessGroup& group, const State& own, bool to_all);

State broadcast_state(ProcessGroup& group, const State& own, int from = 0);

}  // namespace fulgur::detail
