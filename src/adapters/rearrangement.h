#pragma once

#include <optional>

#include "adapters/marked_call.h"

namespace fulgur::detail {

/// Serves a call that only views, copies, casts or joins its first argument, and no other call.
/// The results have base values and are marked in turn, so saving or moving them keeps the adapter
/// apart, while computing with them includes it.
std::optional<MarkedCall::Values> rearrange_marked(const MarkedCall& call);

}  // namespace fulgur::detail
