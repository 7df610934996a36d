#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>

#include "fulgur/core/options.h"
#include "fulgur/core/tree.h"

namespace fulgur {

struct NumpyOptions {
  FULGUR_OPTIONS;
  /// An array that has to be copied, and is larger than this, goes to a mapped temporary file.
  int64_t max_copy_bytes = int64_t{1} << 30;
  bool mmap = true;  ///< False: always copy, so that the file may change while the tensor lives.
};

/// Reads what numpy.save wrote, mapped where it can be; writes to the tensor never reach the file.
torch::Tensor read_npy(const std::filesystem::path& path, NumpyOptions options = {});

/// Reads what numpy.savez or savez_compressed wrote, as a dictionary in the file's order.
Tree read_npz(const std::filesystem::path& path, NumpyOptions options = {});
/// Reads one array of the archive, whatever the others hold.
torch::Tensor read_npz(const std::filesystem::path& path, std::string_view name,
                       NumpyOptions options = {});

}  // namespace fulgur
