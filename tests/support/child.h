#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "support/support.h"

namespace support {

/// How a process ended, and what it wrote.
struct Ended {
  int exit_code = -1;  ///< -1 if a signal ended it.
  int signal = 0;
  std::string out;
  std::string err;
};

/// A program of the tests' build folder, as a process of its own.
class Child {
 public:
  Child(const std::string& program, std::vector<std::string> arguments,
        std::vector<std::string> environment = {});
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  pid_t pid() const { return pid_; }
  Ended wait();
  /// What it has written to stderr so far.
  std::string errors() const { return read_file(folder_.path() / "err"); }
  /// Returns once the process has stopped itself with SIGSTOP.
  void wait_until_frozen() const;

 private:
  TempDir folder_;
  pid_t pid_ = -1;
};

}  // namespace support
