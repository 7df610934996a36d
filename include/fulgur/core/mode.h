#pragma once

namespace fulgur {

/// Whether lower or higher values of a monitored metric are better.
enum class Mode { min, max };

}  // namespace fulgur
