#include <torch/types.h>

#include "fulgur/metrics/classification.h"
#include "metrics/class_inputs.h"

namespace fulgur {

namespace {

/// One class for each sample: the target if it is among the k best, or else the best.
torch::Tensor chosen_classes(const detail::ClassInputs& inputs, int64_t top_k) {
  if (inputs.preds.dim() == 1) return inputs.preds;
  if (top_k == 1) return inputs.preds.argmax(1);
  const torch::Tensor best = std::get<1>(inputs.preds.topk(top_k, 1));
  return torch::where(best.eq(inputs.target.unsqueeze(1)).any(1), inputs.target, best.select(1, 0));
}

/// [labels, 4]: true negatives, false positives, false negatives and true positives.
torch::Tensor label_counts(const detail::ClassInputs& inputs,
                           const ClassificationOptions& options) {
  const torch::Tensor positive =
      inputs.preds.is_floating_point()
          ? detail::probabilities(options, inputs.preds, inputs.preds).gt(options.threshold)
          : inputs.preds;
  const torch::Tensor cells = (4 * torch::arange(options.num_labels, inputs.target.options())) +
                              (2 * inputs.target) + positive;
  return cells.masked_select(inputs.target.ge(0))
      .bincount({}, 4 * options.num_labels)
      .view({-1, 4});
}

/// As label_counts, for each class against the rest.
torch::Tensor class_counts(const detail::ClassInputs& inputs,
                           const ClassificationOptions& options) {
  const auto count = [&](const torch::Tensor& ids) {
    return ids.bincount({}, options.num_classes);
  };
  const torch::Tensor chosen = chosen_classes(inputs, options.top_k);
  const torch::Tensor hits = count(chosen.masked_select(chosen.eq(inputs.target)));
  const torch::Tensor false_alarms = count(chosen) - hits;
  const torch::Tensor misses = count(inputs.target) - hits;
  return torch::stack({chosen.size(0) - hits - false_alarms - misses, false_alarms, misses, hits},
                      1);
}

}  // namespace

namespace detail {

CountingMetric::CountingMetric(ClassificationOptions options) : options_(checked(options)) {}

void CountingMetric::update(const torch::Tensor& preds, const torch::Tensor& target) {
  const ClassInputs inputs = class_inputs(*this, options_, preds, target);
  accumulate("counts", options_.task == Task::multiclass ? class_counts(inputs, options_)
                                                         : label_counts(inputs, options_));
}

torch::Tensor CountingMetric::score(Figure figure, const State& totals) const {
  const bool multiclass = options_.task == Task::multiclass;
  const Average average =
      options_.task == Task::binary ? Average::micro : options_.average.value_or(Average::micro);
  auto counts = totals.get<torch::Tensor>("counts");
  if (average == Average::micro) counts = counts.sum(0);
  const torch::Tensor false_alarms = counts.select(-1, 1);
  const torch::Tensor hits = counts.select(-1, 3);
  const torch::Tensor support = hits + counts.select(-1, 2);

  torch::Tensor scores;
  if (figure == Figure::precision) {
    scores = ratio_or_zero(hits, hits + false_alarms);
  } else if (figure == Figure::f1) {
    scores = ratio_or_zero(2 * hits, hits + false_alarms + support);
  } else if (figure == Figure::recall || multiclass) {
    scores = ratio_or_zero(hits, support);
  } else {
    scores = ratio_or_zero(hits + counts.select(-1, 0), counts.sum(-1));
  }
  if (average == Average::micro || average == Average::none) return scores;
  if (average == Average::macro && !multiclass) return scores.mean();

  // A class that never came up has no say in the mean.
  const bool by_targets_alone = options_.top_k > 1 && figure != Figure::f1;
  const torch::Tensor weights = average == Average::weighted
                                    ? support
                                    : (by_targets_alone ? support : support + false_alarms).gt(0);
  return ratio_or_zero((scores * weights).sum(), weights.sum());
}

}  // namespace detail

torch::Tensor Accuracy::value(const State& totals) const { return score(Figure::accuracy, totals); }

torch::Tensor PrecisionScore::value(const State& totals) const {
  return score(Figure::precision, totals);
}

torch::Tensor Recall::value(const State& totals) const { return score(Figure::recall, totals); }

torch::Tensor F1Score::value(const State& totals) const { return score(Figure::f1, totals); }

ConfusionMatrix::ConfusionMatrix(ClassificationOptions options)
    : options_(detail::checked(options)) {}

void ConfusionMatrix::update(const torch::Tensor& preds, const torch::Tensor& target) {
  const detail::ClassInputs inputs = detail::class_inputs(*this, options_, preds, target);
  if (options_.task == Task::multiclass) {
    const int64_t classes = options_.num_classes;
    const torch::Tensor cells = (inputs.target * classes) + chosen_classes(inputs, options_.top_k);
    accumulate("counts", cells.bincount({}, classes * classes).view({classes, classes}));
  } else {
    const torch::Tensor counts = label_counts(inputs, options_).view({-1, 2, 2});
    accumulate("counts", options_.task == Task::binary ? counts[0] : counts);
  }
}

torch::Tensor ConfusionMatrix::value(const State& totals) const {
  return totals.get<torch::Tensor>("counts").clone();
}

}  // namespace fulgur
