#pragma once

#include <torch/nn/module.h>

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "fulgur/checkpoint/loading.h"

namespace fulgur::detail {

/// A tensor in a file, which need not have been read yet.
struct StoredWeight {
  c10::ScalarType type;
  std::vector<int64_t> shape;
  std::function<void(const torch::Tensor& target)> copy_to;
  at::Layout layout = at::kStrided;
};

using StoredWeights = std::map<std::string, StoredWeight>;

/// For a tensor that is in memory.
StoredWeight stored_weight(const torch::Tensor& tensor);

/// Parameters and buffers by PyTorch's names.
std::map<std::string, torch::Tensor> named_weights(const torch::nn::Module& module);

/// Compares without changing anything; with `strict`, a mismatch is an error that lists the names.
LoadReport match_weights(const torch::nn::Module& module, const StoredWeights& stored,
                         const std::filesystem::path& path, bool strict);

/// Copies the weights that match.
void copy_weights(torch::nn::Module& module, const StoredWeights& stored);

}  // namespace fulgur::detail
