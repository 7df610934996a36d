// Keeps the ranks' models alike, and notices when their data is.
#pragma once

#include "data/source.h"
#include "hooks/run.h"

namespace fulgur::detail {

/// After a step. Buffers follow rank 0; but if any rank was idle, it has missed what batch hooks
/// did to weights and rates, so all follow the first rank that was not.
void align_ranks(Run& run, bool is_idle, bool any_was_idle);
/// Throws if the weights differ between the ranks, as after a step that bypassed Fulgur.
void check_same_weights(Run& run);
/// Compares the first batch of a stream, once for each stage.
void warn_of_twin_streams(Run& run, const Source& source, const std::optional<SizedBatch>& first);

}  // namespace fulgur::detail
