#pragma once

namespace fulgur::detail {

/// Whether messages go to standard error, and not to a sink of the application's.
bool uses_default_sink();

}  // namespace fulgur::detail
