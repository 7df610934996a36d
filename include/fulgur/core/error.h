#pragma once

#include <stdexcept>
#include <string>

namespace fulgur {

/// Everything Fulgur throws. Exceptions from user code pass through unchanged.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Thrown by `fit` after a signal, once it has saved and the application's handler has returned.
class Interrupted final : public Error {
 public:
  Interrupted(const std::string& text, int signal) : Error(text), signal_(signal) {}
  int signal() const { return signal_; }

 private:
  int signal_;
};

}  // namespace fulgur
