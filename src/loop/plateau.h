#pragma once

#include "hooks/run.h"

namespace fulgur::detail {

/// After an epoch of any stage in a fit: hands each schedule the new value of its monitor.
void show_schedules_their_monitors(Run& run);

}  // namespace fulgur::detail
