#pragma once

#include "fulgur/core/error.h"

namespace fulgur::detail::exported {

/// What a call throws at sizes where Python may have taken another branch than the graph holds.
class FailedGuard : public Error {
 public:
  using Error::Error;
};

}  // namespace fulgur::detail::exported
