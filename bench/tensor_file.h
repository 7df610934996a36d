#pragma once

#include <torch/types.h>

#include <filesystem>

namespace bench {

/// The format of tensor_file.py: as int64, whether the values are floats, the number of axes and
/// their lengths; then the values, as float32 or int64.
torch::Tensor read_tensor(const std::filesystem::path& path);
void write_tensor(const std::filesystem::path& path, const torch::Tensor& tensor);

}  // namespace bench
