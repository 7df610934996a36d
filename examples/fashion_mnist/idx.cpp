#include "idx.h"

#include <zlib.h>

#include <cstring>
#include <format>
#include <memory>
#include <stdexcept>
#include <vector>

namespace {

[[noreturn]] void refuse(const std::filesystem::path& path, std::string_view cause) {
  throw std::runtime_error(std::format("{} {}", path.string(), cause));
}

/// zlib passes a file that is not gzipped through as it is.
std::vector<uint8_t> read_bytes(const std::filesystem::path& path) {
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rb"), gzclose);
  if (!file) refuse(path, std::format("cannot be opened: {}", std::strerror(errno)));

  std::vector<uint8_t> bytes, chunk(1 << 16);
  int status = Z_OK;
  for (size_t count = 1; count > 0 && status == Z_OK;) {
    count = gzfread(chunk.data(), 1, chunk.size(), file.get());
    bytes.insert(bytes.end(), chunk.data(), chunk.data() + count);
    // After every read, since the next one forgets that the archive was cut.
    gzerror(file.get(), &status);
  }
  if (status == Z_ERRNO) refuse(path, std::format("cannot be read: {}", std::strerror(errno)));
  if (status == Z_BUF_ERROR) refuse(path, "is cut short; fetch it again");
  if (status != Z_OK) refuse(path, "is damaged; fetch it again");
  return bytes;
}

int64_t big_endian(const uint8_t* bytes) {
  return (int64_t{bytes[0]} << 24) | (bytes[1] << 16) | (bytes[2] << 8) | bytes[3];
}

}  // namespace

torch::Tensor read_idx(const std::filesystem::path& path, torch::IntArrayRef sample_shape) {
  std::vector<uint8_t> bytes = read_bytes(path);
  // Two zeros, 8 for unsigned bytes and the number of axes; then the length of each axis.
  if (bytes.size() < 4 || big_endian(bytes.data()) >> 8 != 8 || bytes[3] == 0) {
    refuse(path, "is not an IDX file of bytes");
  }
  const size_t header_size = 4 + (size_t{4} * bytes[3]);
  if (bytes.size() < header_size) refuse(path, "is cut short; fetch it again");
  std::vector<int64_t> shape;
  for (size_t at = 4; at < header_size; at += 4) shape.push_back(big_endian(&bytes[at]));

  if (const auto found = torch::IntArrayRef(shape).slice(1); found != sample_shape) {
    refuse(path, c10::str("is the wrong file: its samples have the shape ", found, ", not ",
                          sample_shape));
  }
  const size_t size = header_size + c10::multiply_integers(shape);
  if (bytes.size() != size) {
    refuse(path, std::format("is {}: it has {} bytes, and its header says {}; fetch it again",
                             bytes.size() < size ? "cut short" : "too long", bytes.size(), size));
  }
  return torch::from_blob(bytes.data() + header_size, shape, torch::kUInt8).clone();
}
