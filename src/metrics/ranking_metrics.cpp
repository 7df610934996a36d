#include <torch/types.h>

#include <cmath>

#include "core/fail.h"
#include "fulgur/metrics/classification.h"
#include "metrics/class_inputs.h"

namespace fulgur {

namespace {

struct Areas {
  double roc = 0;
  double precision_recall = 0;
  double positives = 0;
};

/// Lowers the threshold past one distinct score at a time, so that ties have no order.
Areas sweep(const torch::Tensor& all_scores, const torch::Tensor& all_targets) {
  const torch::Tensor kept = all_targets.ge(0);
  const auto [sorted, order] =
      all_scores.masked_select(kept).to(torch::kDouble).sort(0, /*descending=*/true);
  const torch::Tensor targets = all_targets.masked_select(kept).to(torch::kLong).index({order});
  const auto* score = sorted.const_data_ptr<double>();
  const auto* target = targets.const_data_ptr<int64_t>();

  Areas areas;
  double negatives = 0;
  const int64_t size = sorted.size(0);
  for (int64_t first = 0, end = 0; first < size; first = end) {
    if (std::isnan(score[first])) return {.roc = NAN, .precision_recall = NAN, .positives = 1};
    double found = 0;
    for (; end < size && score[end] == score[first]; ++end)
      found += static_cast<double>(target[end]);
    const double false_alarms = static_cast<double>(end - first) - found;
    areas.roc += false_alarms * (areas.positives + (found / 2));
    areas.positives += found;
    negatives += false_alarms;
    areas.precision_recall += found * areas.positives / static_cast<double>(end);
  }
  if (areas.roc > 0) areas.roc /= areas.positives * negatives;
  if (areas.positives > 0) areas.precision_recall /= areas.positives;
  return areas;
}

}  // namespace

namespace detail {

RankingMetric::RankingMetric(ClassificationOptions options) : options_(checked(options)) {
  if (options.top_k != 1 ||
      (options.task == Task::multiclass && options.average == Average::micro)) {
    fail(
        "AUROC and AveragePrecision: there is no top_k, and no micro average of a multiclass task; "
        "leave them unset");
  }
}

void RankingMetric::update(const torch::Tensor& preds, const torch::Tensor& target) {
  const ClassInputs inputs = class_inputs(*this, options_, preds, target);
  if (inputs.preds.dim() == 1)
    fail("AUROC and AveragePrecision: update needs a score for each class, but got labels");
  const torch::Tensor evidence = options_.task == Task::binary
                                     ? inputs.preds.masked_select(inputs.target.ge(0))
                                     : inputs.preds;
  accumulate("scores", probabilities(options_, inputs.preds, evidence).cpu(), Merge::concatenate);
  accumulate("targets", inputs.target.cpu(), Merge::concatenate);
}

torch::Tensor RankingMetric::area(Curve curve, const State& totals) const {
  const bool multiclass = options_.task == Task::multiclass;
  const Average average =
      options_.task == Task::binary ? Average::micro : options_.average.value_or(Average::macro);
  auto scores = totals.get<torch::Tensor>("scores").cpu();
  auto targets = totals.get<torch::Tensor>("targets").cpu();
  if (average == Average::micro) {
    scores = scores.flatten().unsqueeze(1);
    targets = targets.flatten().unsqueeze(1);
  }

  std::vector<double> values;
  std::vector<double> weights;
  for (int64_t i = 0; i < scores.size(1); ++i) {
    const Areas areas =
        sweep(scores.select(1, i), multiclass ? targets.eq(i) : targets.select(1, i));
    // As in torchmetrics, an absent class scores 0, but has no average precision at all.
    const bool undefined = curve == Curve::precision_recall && multiclass && areas.positives == 0;
    if (undefined && average != Average::none) continue;
    values.push_back(undefined ? NAN : (curve == Curve::roc ? areas.roc : areas.precision_recall));
    weights.push_back(average == Average::weighted ? areas.positives : 1);
  }
  torch::Tensor each = torch::tensor(values, torch::kDouble);
  if (average == Average::none) return each;
  const torch::Tensor weight = torch::tensor(weights, torch::kDouble);
  return ratio_or_zero((each * weight).sum(), weight.sum());
}

}  // namespace detail

torch::Tensor AUROC::value(const State& totals) const { return area(Curve::roc, totals); }

torch::Tensor AveragePrecision::value(const State& totals) const {
  return area(Curve::precision_recall, totals);
}

}  // namespace fulgur
