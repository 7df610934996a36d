#pragma once

#include "io/stored_array.h"

namespace fulgur::detail {

struct NpyHeader {
  StoredArray array;
  uint64_t size = 0;  ///< Of the header itself, after which the elements begin.
};

/// Reads the header of a .npy file, in format 1.0, 2.0 or 3.0.
NpyHeader read_npy_header(const ByteStream& stream);

}  // namespace fulgur::detail
