#pragma once

namespace fulgur::detail {

/// Whether messages go to standard error, and not to a sink of the application's.
bool uses_default_sink();

/// The rank that this thread speaks for. Beyond 0, its information is dropped, since rank 0 gives
/// the same, and its warnings say whose they are.
int& speaking_rank();

}  // namespace fulgur::detail
