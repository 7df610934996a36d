#pragma once

#include <cstdint>

#include "fulgur/core/stage.h"

namespace fulgur::detail {

/// How long the thing lasts that a value was logged about. Checkpoints store the numbers.
enum class Span : uint8_t { batch = 0, epoch = 1, run = 2 };

/// Where a value is logged from.
struct LogSite {
  Stage stage = Stage::fit;
  Span span = Span::run;
  int64_t loader = -1;  ///< The loader's index, if there are several.

  bool operator==(const LogSite&) const = default;
};

}  // namespace fulgur::detail
