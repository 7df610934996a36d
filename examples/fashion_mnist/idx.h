#pragma once

#include <torch/types.h>

#include <filesystem>

/// Reads an IDX file of bytes, plain or gzipped, whose samples must have the given shape.
/// Throws std::runtime_error for any other file.
torch::Tensor read_idx(const std::filesystem::path& path, torch::IntArrayRef sample_shape);
