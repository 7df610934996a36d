#pragma once

#include <torch/types.h>

#include <atomic>
#include <string>

namespace fulgur::detail {

constexpr int64_t largest_lora_rank = 16'384;

/// One layer's low-rank adapter. The layer computes with `weight + alpha / rank * b @ a`.
struct Adapter {
  std::string layer;  ///< For messages.
  torch::Tensor weight;
  bool fan_in_fan_out = false;  ///< The weight is [in, out].
  torch::Tensor a;              ///< [rank, in]
  torch::Tensor b;              ///< [out, rank]
  double alpha = 0;
  double dropout = 0;

  std::atomic<bool> training = true;
  std::atomic<bool> used_as_embedding = false;
  std::atomic<bool> merged = false;

  int64_t rank() const { return a.size(0); }
  double scale() const { return alpha / static_cast<double>(rank()); }

  /// What it adds to the weight, as a matrix of the same shape.
  torch::Tensor weight_delta() const;
  /// What it adds to a product of `input` with the part of the weight that gives `outputs` features
  /// from `first_output` on. With `reversed`, the product goes from those features to the inputs.
  torch::Tensor output_delta(const torch::Tensor& input, int64_t first_output, int64_t outputs,
                             bool reversed) const;
};

}  // namespace fulgur::detail
