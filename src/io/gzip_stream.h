#pragma once

#include <filesystem>
#include <string>

#include "io/stored_array.h"

namespace fulgur::detail {

/// Reads a file or a pipe, and unzips it if it is gzipped.
ByteStream open_gzip(const std::filesystem::path& path, const std::string& origin);

}  // namespace fulgur::detail
