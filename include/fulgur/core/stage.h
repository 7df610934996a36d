#pragma once

namespace fulgur {

/// One of the Trainer's four entry points, and the loop that it runs.
enum class Stage { fit, validate, test, predict };

}  // namespace fulgur
