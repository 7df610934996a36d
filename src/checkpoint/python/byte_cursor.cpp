#include "checkpoint/python/byte_cursor.h"

#include <algorithm>

#include "core/fail.h"

namespace fulgur::detail {

void fail_damaged(std::string_view reason) {
  fail("it is damaged, since {}; copy, download or save it again", reason);
}

void ByteCursor::skip(uint64_t count) {
  if (count > size_ - position_) fail_damaged("it is cut short");
  position_ += count;
}

uint8_t ByteCursor::next() {
  constexpr uint64_t buffer_bytes = 4096;
  const uint64_t at = position_;
  skip(1);
  if (at - buffer_start_ >= buffer_.size()) {
    buffer_start_ = at;
    buffer_.resize(std::min(buffer_bytes, size_ - at));
    source_.read_at(at, buffer_.data(), buffer_.size());
  }
  return buffer_[at - buffer_start_];
}

std::string ByteCursor::bytes(uint64_t count) {
  const uint64_t at = position_;
  skip(count);
  if (position_ - buffer_start_ <= buffer_.size()) return buffer_.substr(at - buffer_start_, count);
  std::string taken(count, '\0');
  source_.read_at(at, taken.data(), count);
  return taken;
}

uint64_t ByteCursor::number(size_t width) {
  uint64_t value = 0;
  for (size_t i = 0; i < width; ++i) value |= uint64_t{next()} << (8 * i);
  return value;
}

std::string ByteCursor::line() {
  std::string text;
  for (uint8_t letter = next(); letter != '\n'; letter = next()) text += static_cast<char>(letter);
  return text;
}

}  // namespace fulgur::detail
