// The two functions of the Crc32c library that Fulgur calls, for systems that do not package it.
// They give the same sums, without the processor's instruction for them.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace crc32c {

// Entry [n][b] is the remainder of the byte b followed by n zero bytes.
inline constexpr auto remainders = [] {
  constexpr uint32_t reversed_polynomial = 0x82F63B78;
  std::array<std::array<uint32_t, 256>, 8> table{};
  for (uint32_t byte = 0; byte < 256; ++byte) {
    uint32_t rest = byte;
    for (auto& row : table) {
      for (int bit = 0; bit < 8; ++bit) rest = (rest >> 1U) ^ ((rest & 1U) * reversed_polynomial);
      row[byte] = rest;
    }
  }
  return table;
}();

inline uint32_t Extend(uint32_t sum, const uint8_t* bytes, size_t count) {
  uint32_t rest = ~sum;
  for (; count >= 8; bytes += 8, count -= 8) {
    const uint64_t carried = rest;
    rest = 0;
#pragma GCC unroll 8
    for (size_t i = 0; i < 8; ++i)
      rest ^= remainders[7 - i][(bytes[i] ^ (carried >> 8 * i)) & 255U];
  }
  for (; count > 0; ++bytes, --count) rest = (rest >> 8U) ^ remainders[0][(rest ^ *bytes) & 255U];
  return ~rest;
}

inline uint32_t Crc32c(std::string_view bytes) {
  return Extend(0, reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
}

}  // namespace crc32c
