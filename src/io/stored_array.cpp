#include "io/stored_array.h"

#include <ATen/ops/empty_strided.h>
#include <ATen/ops/from_blob.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <filesystem>
#include <system_error>
#include <utility>

#include "core/environment.h"
#include "core/fail.h"

namespace fulgur::detail {

namespace {

static_assert(std::endian::native == std::endian::little);

/// A multiple of every element's size, and small enough for the `int` of C libraries.
constexpr size_t array_chunk_bytes = size_t{1} << 20U;

std::vector<int64_t> strides_of(const StoredArray& array) {
  const size_t axes = array.shape.size();
  std::vector<int64_t> strides(axes);
  int64_t stride = 1;
  for (size_t i = 0; i < axes; ++i) {
    const size_t axis = array.fortran_order ? i : axes - 1 - i;
    strides[axis] = stride;
    stride *= std::max<int64_t>(array.shape[axis], 1);
  }
  return strides;
}

void read_elements(const StoredArray& array, const ByteStream& stream, char* to, size_t bytes) {
  stream.read(to, bytes);
  // The two halves of a complex number are swapped each by itself.
  const size_t width = c10::elementSize(c10::toRealValueType(array.type));
  if (!array.big_endian || width == 1) return;
  for (size_t at = 0; at < bytes; at += width) std::reverse(to + at, to + at + width);
}

torch::Tensor copy_to_disk(const StoredArray& array, const ByteStream& stream, uint64_t bytes) {
  const std::string chosen = environment_variable("TMPDIR");
  // /tmp is often in memory.
  const std::filesystem::path folder = chosen.empty() ? "/var/tmp" : chosen;
  const auto on_disk = [&](const auto& action) {
    try {
      return action();
    } catch (const Error& error) {
      fail("{} needs {} bytes in a temporary file, but {}; set TMPDIR to a folder with more space",
           stream.origin, bytes, error.what());
    }
  };
  File file = on_disk([&] { return scratch_file(folder); });
  const std::string zeros(array_chunk_bytes, '\0');
  std::string chunk;
  for (uint64_t done = 0; done < bytes; done += chunk.size()) {
    chunk.resize(std::min<uint64_t>(array_chunk_bytes, bytes - done));
    read_elements(array, stream, chunk.data(), chunk.size());
    // Zeros are left as holes, but the last chunk gives the file its length.
    if (done + chunk.size() == bytes || chunk != zeros)
      on_disk([&] { file.write_at(done, chunk); });
  }
  return map_array(array, file, 0, stream.origin);
}

}  // namespace

void fail_cut_short(const std::string& origin) {
  fail("{} is cut short; fetch or save it again", origin);
}

void ByteStream::read(char* buffer, size_t size) const {
  for (size_t done = 0; done < size;) {
    const size_t got = read_some(buffer + done, std::min(size - done, array_chunk_bytes));
    if (got == 0) fail_cut_short(origin);
    done += got;
  }
}

std::string ByteStream::read_up_to(size_t size) const {
  std::string bytes(size, '\0');
  size_t done = 0;
  for (size_t got = 1; got > 0 && done < size; done += got) {
    got = read_some(bytes.data() + done, size - done);
  }
  bytes.resize(done);
  return bytes;
}

std::string ByteStream::read_exactly(size_t size) const {
  std::string bytes(size, '\0');
  read(bytes.data(), size);
  return bytes;
}

uint64_t ByteStream::skip_rest(uint64_t most) const {
  std::array<char, 4096> ignored{};
  uint64_t skipped = 0;
  for (size_t got = 1; got > 0 && skipped <= most; skipped += got)
    got = read_some(ignored.data(), ignored.size());
  return skipped;
}

uint64_t StoredArray::checked_bytes(const std::string& origin) const {
  constexpr size_t most_axes = 64;
  if (shape.size() > most_axes) {
    fail("{} has {} axes, and a tensor has at most {}", origin, shape.size(), most_axes);
  }
  auto bytes = static_cast<int64_t>(c10::elementSize(type));
  for (const int64_t length : shape) {
    if (length < 0 || __builtin_mul_overflow(bytes, std::max<int64_t>(length, 1), &bytes)) {
      fail("{} is damaged: no array has the shape [{}]; fetch or save it again", origin,
           fmt::join(shape, ", "));
    }
  }
  return std::ranges::count(shape, 0) > 0 ? 0 : bytes;
}

bool StoredArray::is_usable_at(uint64_t offset) const {
  const size_t width = c10::elementSize(type);
  return width == 1 || (!big_endian && offset % width == 0);
}

torch::Tensor map_array(const StoredArray& array, const File& file, uint64_t offset,
                        const std::string& origin) {
  const uint64_t lead = offset % sysconf(_SC_PAGESIZE);
  const size_t length = lead + array.checked_bytes(origin);
  // Without MAP_NORESERVE, Linux refuses a writable mapping that is larger than memory.
  void* start = ::mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE,
                       file.descriptor(), static_cast<off_t>(offset - lead));
  if (start == MAP_FAILED) {
    const int code = errno;
    fail("{} cannot be mapped: {}; {}", origin, std::generic_category().message(code),
         code == ENOMEM ? "raise `ulimit -v` and `ulimit -d`, and set vm.overcommit_memory to 0"
                        : "set NumpyOptions::mmap to false");
  }
  return at::from_blob(
      static_cast<char*>(start) + lead, array.shape, strides_of(array),
      [start, length](void* /*data*/) { ::munmap(start, length); }, at::TensorOptions(array.type));
}

torch::Tensor copy_array(const StoredArray& array, const ByteStream& stream,
                         int64_t max_copy_bytes) {
  const uint64_t bytes = array.checked_bytes(stream.origin);
  if (bytes > 0 && std::cmp_greater(bytes, max_copy_bytes)) {
    return copy_to_disk(array, stream, bytes);
  }
  torch::Tensor tensor = at::empty_strided(array.shape, strides_of(array), array.type);
  read_elements(array, stream, static_cast<char*>(tensor.mutable_data_ptr()), bytes);
  return tensor;
}

}  // namespace fulgur::detail
