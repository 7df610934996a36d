#pragma once

#include "fulgur/metrics/metric.h"

namespace fulgur {

/// Over all elements. As for the other two, `preds` and `target` have one shape.
class MeanSquaredError final : public Metric {
 public:
  void update(const torch::Tensor& preds, const torch::Tensor& target);

 private:
  torch::Tensor value(const State& totals) const override;
};

class MeanAbsoluteError final : public Metric {
 public:
  void update(const torch::Tensor& preds, const torch::Tensor& target);

 private:
  torch::Tensor value(const State& totals) const override;
};

/// The coefficient of determination of [N], or its mean over the outputs of [N, outputs].
class R2Score final : public Metric {
 public:
  void update(const torch::Tensor& preds, const torch::Tensor& target);

 private:
  torch::Tensor value(const State& totals) const override;
};

}  // namespace fulgur
