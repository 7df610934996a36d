#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <string>
#include <string_view>

/// The path of a file in memory that holds the bytes, until the next call.
inline std::string memory_file(std::string_view bytes) {
  static const int memory = memfd_create("input", 0);
  if (ftruncate(memory, 0) != 0 ||
      pwrite(memory, bytes.data(), bytes.size(), 0) != std::ssize(bytes)) {
    std::abort();
  }
  return "/proc/self/fd/" + std::to_string(memory);
}
