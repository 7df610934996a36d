#include "core/crc32.h"

#include <array>

namespace fulgur::detail {

namespace {

constexpr size_t crc_stride = 16;

/// Row n has the remainder of each byte that n zeros follow, so that a step takes many bytes.
constexpr auto crc_tables = [] {
  std::array<std::array<uint32_t, 256>, crc_stride> tables{};
  for (uint32_t byte = 0; byte < 256; ++byte) {
    uint32_t crc = byte;
    for (auto& table : tables) {
      for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1U) ^ ((crc & 1U) * 0xEDB88320U);
      table[byte] = crc;
    }
  }
  return tables;
}();

}  // namespace

uint32_t extend_crc32(uint32_t checksum, std::string_view bytes) {
  uint32_t crc = ~checksum;
  for (; bytes.size() >= crc_stride; bytes.remove_prefix(crc_stride)) {
    uint32_t next = 0;
#pragma GCC unroll 16
    for (size_t i = 0; i < crc_stride; ++i) {
      const uint32_t carried = i < sizeof crc ? crc >> (8 * i) : 0;
      next ^= crc_tables[crc_stride - 1 - i][static_cast<uint8_t>(bytes[i] ^ carried)];
    }
    crc = next;
  }
  for (const char byte : bytes) crc = (crc >> 8U) ^ crc_tables[0][static_cast<uint8_t>(byte ^ crc)];
  return ~crc;
}

}  // namespace fulgur::detail
