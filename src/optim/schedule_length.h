#pragma once

#include <algorithm>

#include "core/fail.h"
#include "fulgur/optim/schedule.h"

namespace fulgur::detail {

/// The length that a schedule was given, or else that of the run.
inline double schedule_length(std::string_view owner, std::string_view option,
                              std::optional<int64_t> given, const SchedulePoint& point) {
  if (!given && !point.run_length)
    fail("{}: outside a Trainer, set {} or the point's run_length", owner, option);
  return static_cast<double>(given ? *given : std::max<int64_t>(*point.run_length, 1));
}

}  // namespace fulgur::detail
