#include "fulgur/metrics/regression.h"

#include <torch/types.h>

#include <cmath>

#include "core/fail.h"
#include "core/tensors.h"

namespace fulgur {

namespace {

torch::Tensor residuals(std::string_view owner, const torch::Tensor& preds,
                        const torch::Tensor& target) {
  if (!preds.defined() || !target.defined() || preds.sizes() != target.sizes()) {
    detail::fail("{}::update: needs preds and target of one shape, but got {} and {}; reshape one",
                 owner, detail::describe(preds), detail::describe(target));
  }
  return preds.detach().to(torch::kDouble) - target.detach();
}

torch::Tensor mean_error(const State& totals) {
  return totals.get<torch::Tensor>("error") / totals.get<torch::Tensor>("count");
}

}  // namespace

void MeanSquaredError::update(const torch::Tensor& preds, const torch::Tensor& target) {
  accumulate("error", residuals("MeanSquaredError", preds, target).square().sum());
  accumulate("count", torch::tensor(target.numel()));
}

torch::Tensor MeanSquaredError::value(const State& totals) const { return mean_error(totals); }

void MeanAbsoluteError::update(const torch::Tensor& preds, const torch::Tensor& target) {
  accumulate("error", residuals("MeanAbsoluteError", preds, target).abs().sum());
  accumulate("count", torch::tensor(target.numel()));
}

torch::Tensor MeanAbsoluteError::value(const State& totals) const { return mean_error(totals); }

void R2Score::update(const torch::Tensor& preds, const torch::Tensor& target) {
  const torch::Tensor errors = residuals("R2Score", preds, target);
  if (target.dim() < 1 || target.dim() > 2) {
    detail::fail("R2Score::update: needs [N] or [N, outputs], but got {}; reshape it",
                 detail::describe(target));
  }
  const torch::Tensor wide = target.detach().to(torch::kDouble);
  accumulate("error", errors.square().sum(0));
  accumulate("sum", wide.sum(0));
  accumulate("squares", wide.square().sum(0));
  accumulate("count", torch::tensor(target.size(0)));
}

torch::Tensor R2Score::value(const State& totals) const {
  const auto count = totals.get<torch::Tensor>("count").item<int64_t>();
  if (count < 2) return torch::tensor(NAN, torch::kDouble);
  const auto error = totals.get<torch::Tensor>("error");
  const auto squares = totals.get<torch::Tensor>("squares");
  const torch::Tensor variation = squares - (totals.get<torch::Tensor>("sum").square() / count);
  // A constant target scores 1 if it is hit, and 0 if not. Rounding leaves this much of a zero.
  const torch::Tensor noise = 1e-14 * squares;
  return torch::where(variation.le(noise), error.le(noise).to(torch::kDouble),
                      1 - (error / variation))
      .mean();
}

}  // namespace fulgur
