#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "core/files.h"
#include "fulgur/core/tree.h"

namespace fulgur::detail {

/// Bytes that are read from first to last.
struct ByteStream {
  /// Begins each error: the operation and the file, such as `read_npy: "x.npy"`.
  std::string origin;
  /// Fills some of the buffer and returns how much, which is 0 only at the end.
  std::function<size_t(char* buffer, size_t size)> read_some;

  /// Fills the buffer, or throws.
  void read(char* buffer, size_t size) const;
  /// Up to `size` bytes; fewer only at the end.
  std::string read_up_to(size_t size) const;
  std::string read_exactly(size_t size) const;
  /// Reads to the end or to somewhere past `most` bytes, and returns how many that took.
  uint64_t skip_rest(uint64_t most = UINT64_MAX) const;
};

[[noreturn]] void fail_cut_short(const std::string& origin);

/// How the elements of an array lie in a file.
struct StoredArray {
  at::ScalarType type = at::kByte;
  std::vector<int64_t> shape{};
  bool big_endian = false;
  bool fortran_order = false;

  /// Throws for a shape that no tensor can have.
  uint64_t checked_bytes(const std::string& origin) const;
  /// Whether a tensor could use the elements where they are, at that offset in a file.
  bool is_usable_at(uint64_t offset) const;
};

/// A tensor over the file's own pages. A write to it goes to a private copy of the page.
torch::Tensor map_array(const StoredArray& array, const File& file, uint64_t offset,
                        const std::string& origin);

/// Copies the stream's next bytes into memory or, above the limit, into a mapped temporary file.
torch::Tensor copy_array(const StoredArray& array, const ByteStream& stream,
                         int64_t max_copy_bytes);

}  // namespace fulgur::detail
