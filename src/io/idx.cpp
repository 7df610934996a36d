#include "fulgur/io/idx.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <optional>
#include <string>
#include <string_view>

#include "core/fail.h"
#include "fulgur/io/numpy.h"
#include "io/gzip_stream.h"

namespace fulgur {

namespace {

/// The file begins with two zeros, the type's code and the number of axes.
std::optional<at::ScalarType> idx_type(std::string_view magic) {
  if (magic.size() < 4 || magic[0] != 0 || magic[1] != 0) return std::nullopt;
  switch (magic[2]) {
    case 0x08:
      return at::kByte;
    case 0x09:
      return at::kChar;
    case 0x0B:
      return at::kShort;
    case 0x0C:
      return at::kInt;
    case 0x0D:
      return at::kFloat;
    case 0x0E:
      return at::kDouble;
    default:
      return std::nullopt;
  }
}

}  // namespace

torch::Tensor read_idx(const std::filesystem::path& path) {
  const std::string origin = fmt::format("read_idx: \"{}\"", path.string());
  const detail::ByteStream stream = detail::open_gzip(path, origin);
  const std::string magic = stream.read_up_to(4);
  const std::optional<at::ScalarType> type = idx_type(magic);
  if (!type) {
    detail::fail("{} is not an IDX file: {}", origin,
                 magic.empty() ? "it is empty" : fmt::format("it begins with {:?}", magic));
  }

  detail::StoredArray array{.type = *type, .big_endian = true};
  array.shape.resize(static_cast<uint8_t>(magic[3]));
  for (int64_t& length : array.shape) {
    for (const char byte : stream.read_exactly(4)) {
      length = (length << 8) | static_cast<uint8_t>(byte);
    }
  }
  torch::Tensor tensor = detail::copy_array(array, stream, NumpyOptions().max_copy_bytes);
  // This also reaches gzip's checksum.
  if (const uint64_t extra = stream.skip_rest(); extra > 0) {
    detail::fail("{} is too long by {} bytes for its shape [{}]; fetch or save it again", origin,
                 extra, fmt::join(array.shape, ", "));
  }
  return tensor;
}

}  // namespace fulgur
