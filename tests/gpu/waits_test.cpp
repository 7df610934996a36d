#include <thread>

#include "gpu/counted_step.h"

namespace {

using namespace fulgur;
using namespace support;
using testing::IsEmpty;
using torch::Tensor;

TEST(Waits, AreSeenInAStepThatReadsAValue) {
  const auto read = [](const Batch& batch, Step& /*step*/) {
    return batch[0].tensor().sum().item<double>();
  };
  EXPECT_EQ(count_step({}, 2, read).waits.size(), 1);
}

TEST(Waits, AreNoneInAnOrdinaryStep) {
  for (int i = 0; const CountedStep& kind : ordinary_steps())
    EXPECT_THAT(count_step(kind, 3).waits, IsEmpty()) << "kind " << i++;
}

TEST(Waits, AreNoneInAStepThatRewritesTheRunsStatus) {
  const auto dawdle = [](const Batch& /*batch*/, Step& step) {
    if (step.global_step() == 5) std::this_thread::sleep_for(std::chrono::milliseconds(1100));
    return Output();
  };
  EXPECT_THAT(count_step({}, 2, dawdle).waits, IsEmpty());
}

TEST(Waits, AreNoneWithMetrics) {
  for (const Precision precision : {Precision::float32, Precision::float16_mixed}) {
    Accuracy accuracy({.ignore_index = 1, .num_classes = 4, .top_k = 2});
    F1Score of_labels({.average = Average::macro, .num_classes = 4});
    Recall binary({.task = Task::binary});
    PrecisionScore multilabel({.num_labels = 4, .task = Task::multilabel});
    ConfusionMatrix matrix({.num_classes = 4});
    AUROC auroc({.ignore_index = 1, .num_classes = 4});
    Perplexity perplexity;
    MeanSquaredError error;
    R2Score r2;
    const auto measure = [&](const Batch& batch, Step& step) {
      const Tensor x = batch[0].tensor();
      const Tensor labels = x.argmin(1);
      const auto log = [&](std::string_view name, auto& metric, const Tensor& preds,
                           const Tensor& target, bool on_step) {
        metric.update(preds, target);
        step.log(name, metric, {.on_step = on_step});
      };
      log("accuracy", accuracy, x, labels, true);
      log("f1", of_labels, x.argmax(1), labels, true);
      log("recall", binary, x, x.gt(0.5), false);
      log("precision", multilabel, x, x.gt(0.5), false);
      log("matrix", matrix, x, labels, false);
      log("perplexity", perplexity, x, labels, true);
      log("error", error, x, 2 * x, true);
      log("r2", r2, x, 2 * x, true);
      // Only the host can take concatenated samples back when a window is dropped.
      if (precision == Precision::float32) log("auroc", auroc, x, labels, false);
      return Output();
    };
    EXPECT_THAT(
        count_step({.options = {.precision = precision}, .weighs_tokens = true}, 2, measure).waits,
        IsEmpty());
  }
}

TEST(Waits, AreNoneBetweenTheBatchesOfAnEvaluation) {
  Model model;
  Accuracy accuracy({.num_classes = 4});
  pretend_gpu::Calls waits{{"nothing was counted", 1}};
  model.evaluation = [&](const Batch& batch, Step& step) {
    const pretend_gpu::Counts since = pretend_gpu::take_counts();
    if (step.batch_idx() == 2) waits = since.waits;
    const Tensor x = batch[0].tensor();
    accuracy.update(x, x.argmin(1));
    step.log("accuracy", accuracy);
    step.log("loss", model.loss(batch));
    step.set_loss_weight(x.gt(0).sum());
    return Output();
  };
  Trainer(quiet()).test(model, regression_loader(32, {.batch_size = 8}));
  EXPECT_THAT(waits, IsEmpty());
}

}  // namespace
