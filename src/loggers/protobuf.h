#pragma once

#include <bit>
#include <cstdint>
#include <string>
#include <string_view>

namespace fulgur::detail {

template <class Number>
std::string little_endian(Number number) {
  static_assert(std::endian::native == std::endian::little);
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

/// Writes Protocol Buffers' wire format. The library itself is avoided, since a second version of
/// it in one process collides with LibTorch's.
class Proto {
 public:
  Proto& integer(int field, int64_t value) { return key(field, 0).varint(value); }
  Proto& real(int field, double value) { return key(field, 1).raw(little_endian(value)); }
  Proto& real(int field, float value) { return key(field, 5).raw(little_endian(value)); }
  Proto& bytes(int field, std::string_view value) {
    return key(field, 2).varint(value.size()).raw(value);
  }
  Proto& message(int field, const Proto& value) { return bytes(field, value.encoded_); }

  const std::string& encoded() const { return encoded_; }

 private:
  Proto& key(int field, int wire_type) { return varint((field * 8) + wire_type); }
  Proto& varint(uint64_t value) {
    for (; value >= 0x80; value >>= 7U) encoded_ += static_cast<char>(value | 0x80U);
    encoded_ += static_cast<char>(value);
    return *this;
  }
  Proto& raw(std::string_view bytes) {
    encoded_ += bytes;
    return *this;
  }

  std::string encoded_;
};

}  // namespace fulgur::detail
