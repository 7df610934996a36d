#pragma once

#include <cstdint>
#include <optional>

#include "fulgur/core/options.h"
#include "fulgur/metrics/metric.h"

namespace fulgur {

struct PerplexityOptions {
  FULGUR_OPTIONS;
  std::optional<int64_t> ignore_index{};  ///< The target that marks padding.
};

/// The exponential of the mean cross-entropy over all tokens.
class Perplexity final : public Metric {
 public:
  explicit Perplexity(PerplexityOptions options = {}) : options_(options) {}
  /// `logits` are [..., vocabulary] and `target` is [...].
  void update(const torch::Tensor& logits, const torch::Tensor& target);

 private:
  torch::Tensor value(const State& totals) const override;

  PerplexityOptions options_;
};

}  // namespace fulgur
