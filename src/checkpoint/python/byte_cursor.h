#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "checkpoint/safetensors.h"

namespace fulgur::detail {

[[noreturn]] void fail_damaged(std::string_view reason);

/// Reads a source from front to back, through a buffer. Going past its end is an Error.
class ByteCursor {
 public:
  explicit ByteCursor(const ByteSource& source, uint64_t position = 0)
      : source_(source), size_(source.size()) {
    skip(position);
  }

  uint64_t position() const { return position_; }
  bool at_end() const { return position_ == size_; }

  void skip(uint64_t count);
  std::string bytes(uint64_t count);
  /// An unsigned little-endian number of up to eight bytes.
  uint64_t number(size_t width);
  /// The text before the next line end, which is passed too.
  std::string line();

 private:
  uint8_t next();

  const ByteSource& source_;
  uint64_t size_;
  uint64_t position_ = 0;
  std::string buffer_;
  uint64_t buffer_start_ = 0;
};

}  // namespace fulgur::detail
