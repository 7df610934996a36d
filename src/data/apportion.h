#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace fulgur::detail {

/// Divides `total` by fractions that add up to 1, rounding each share down or up. The parts that
/// are `owed` the most round up, and `owed` carries the rounding over to the next call.
/// With `fills_first`, part 0 comes before all others if it would get nothing.
std::vector<int64_t> apportion(int64_t total, std::span<const double> fractions,
                               std::span<double> owed, bool fills_first);

}  // namespace fulgur::detail
