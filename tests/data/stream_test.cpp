#include "support/models.h"
#include "support/support.h"

namespace {

using namespace fulgur;
using namespace support;

TEST(Stream, TrainsAsTheSameDatasetDoes) {
  // 12 samples end a stream without notice in the middle of a window; 13 end it with a short batch.
  for (const int64_t samples : {12, 13}) {
    for (const int workers : {0, 1}) {
      const TrainerOptions options = quiet({.accumulate_grad_batches = 2, .max_epochs = 2});
      Model from_dataset;
      Model from_stream;
      const FitResult expected =
          Trainer(options).fit(from_dataset, regression_loader(samples, {.batch_size = 4}));
      const FitResult result = Trainer(options).fit(
          from_stream,
          DataLoader(RegressionStream(samples), {.batch_size = 4, .num_workers = workers}));
      EXPECT_EQ(result.global_step(), expected.global_step());
      EXPECT_EQ(result.metrics()["train_loss_epoch"], expected.metrics()["train_loss_epoch"]);
      EXPECT_TRUE(weights_of(from_stream).equal(weights_of(from_dataset)));
    }
  }
}

TEST(Stream, IsNeverReadAhead) {
  const auto stream = std::make_shared<RegressionStream>(std::nullopt);
  Model model;
  Trainer trainer(quiet({.limit_train_batches = Limit::batches(3), .max_steps = 7}));
  trainer.add_callback(Spy()).train_batch_end = [&](BatchEnd& end) {
    EXPECT_EQ(stream->position, 2 * end.global_step());
  };
  EXPECT_EQ(trainer.fit(model, DataLoader(stream, {.batch_size = 2})).epochs(), 2);
  EXPECT_EQ(stream->position, 14);
}

TEST(Stream, SaysItsOwnBatchSize) {
  struct Episodes final : Stream {
    SizedBatch next_batch(int64_t /*batch_size*/, Sample& /*sample*/) override {
      if (++count > 2) return {};
      return {.batch = count, .size = count * size_factor};
    }
    int64_t count = 0;
    int64_t size_factor = 3;
  };
  Model model;
  model.evaluation = [](const Batch& batch, Step& step) {
    step.log("value", batch.number());
    return Output();
  };
  EXPECT_DOUBLE_EQ(Trainer(quiet()).test(model, DataLoader(Episodes()))["value"],
                   ((1 * 3) + (2 * 6)) / 9.0);

  const auto sizeless = std::make_shared<Episodes>();
  sizeless->size_factor = 0;
  EXPECT_THAT(error_of([&] { Trainer(quiet()).test(model, DataLoader(sizeless)); }),
              Mentions("set size"));
  sizeless->count = 2;
  EXPECT_THAT(error_of([&] { Trainer(quiet()).test(model, DataLoader(sizeless)); }),
              Mentions("empty", "begin_epoch"));
}

}  // namespace
