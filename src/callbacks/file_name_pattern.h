#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "fulgur/metrics/metrics.h"

namespace fulgur::detail {

/// Fills in a ModelCheckpoint's `filename`; throws for a pattern that is malformed.
std::string fill_file_name(std::string_view pattern, int64_t epoch, int64_t step,
                           const Metrics& metrics);

}  // namespace fulgur::detail
