#pragma once

#include <stdexcept>

namespace fulgur {

/// Everything Fulgur throws. Exceptions from user code pass through unchanged.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace fulgur
