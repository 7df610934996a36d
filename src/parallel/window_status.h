#pragma once

#include <array>
#include <span>

#include "core/device_scalar.h"

namespace fulgur::detail {

/// What a rank knows when its accumulation window closes. The strategy turns it into what holds for
/// the job: the numbers are summed, and a flag is set if it is on any rank.
struct WindowStatus {
  DeviceScalar weight = 0;  ///< Of the batches behind the gradients.
  double weighted_loss = 0;
  bool overflowed = false;  ///< In a backward pass with a scaled loss.
  bool dropped = false;     ///< By the non-finite guard.
  bool had_batch = false;
  bool has_more = false;
  bool idle = false;  ///< Closed without a batch in hand, so no batch hook runs around the step.

  /// The fields in order, as numbers to be summed.
  using Packed = std::array<double, 7>;
  /// The last of them, which are about the batches and not about one optimizer's gradients.
  static constexpr size_t data_fields = 4;

  Packed pack() const {
    const auto count = [](bool flag) { return flag ? 1.0 : 0.0; };
    return {weight.on_host(), weighted_loss,   count(overflowed), count(dropped),
            count(had_batch), count(has_more), count(idle)};
  }
  /// The weight needs complete_sum.
  static WindowStatus unpack(std::span<const double> sums) {
    return {.weight = sums[0],
            .weighted_loss = sums[1],
            .overflowed = sums[2] > 0,
            .dropped = sums[3] > 0,
            .had_batch = sums[4] > 0,
            .has_more = sums[5] > 0,
            .idle = sums[6] > 0};
  }
};

}  // namespace fulgur::detail
