#pragma once

#include <algorithm>
#include <cstdint>

namespace fulgur::detail {

/// Keeps small float16 gradients from vanishing. The numbers are those of PyTorch's GradScaler.
struct LossScale {
  double factor = 65536;
  int64_t good_steps = 0;

  void update(bool overflowed) {
    good_steps = overflowed ? 0 : (good_steps + 1) % 2000;
    // Bounded, as it would never recover from zero or infinity.
    if (good_steps == 0) factor = std::clamp(factor * (overflowed ? 0.5 : 2), 0x1p-24, 0x1p64);
  }
};

}  // namespace fulgur::detail
