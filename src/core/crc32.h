#pragma once

#include <cstdint>
#include <string_view>

namespace fulgur::detail {

/// The checksum of zip and PNG, which is not CRC-32C, carried on over more bytes. It starts at 0.
uint32_t extend_crc32(uint32_t checksum, std::string_view bytes);

}  // namespace fulgur::detail
