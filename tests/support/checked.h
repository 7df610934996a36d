#pragma once

#include "support/support.h"

namespace support {

/// Quiet, but with the model checks, which are on by default.
inline fulgur::TrainerOptions checked(const fulgur::TrainerOptions& options) {
  fulgur::TrainerOptions result = quiet(options);
  result.verify = options.verify;
  return result;
}

}  // namespace support
