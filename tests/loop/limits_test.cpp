#include "support/models.h"
#include "support/support.h"

namespace {

using namespace fulgur;
using namespace support;
using testing::ElementsAre;

using namespace std::chrono_literals;

/// The steps at which validation ended, and those at which a training epoch did.
struct Timeline {
  std::vector<int64_t> validations;
  std::vector<int64_t> epoch_ends;
  std::optional<StopReason> reason;
};

Timeline timeline_of(const TrainerOptions& options, const Spy::Hook<BatchEnd>& after_batch = {},
                     RunOptions run = {}) {
  Model model;
  Trainer trainer(quiet(options));
  Timeline timeline;
  Spy& spy = trainer.add_callback(Spy());
  spy.train_batch_end = after_batch;
  spy.evaluation_epoch_end = [&](EpochEnd& end) {
    if (!end.sanity_checking()) timeline.validations.push_back(end.global_step());
  };
  spy.train_epoch_end = [&](EpochEnd& end) { timeline.epoch_ends.push_back(end.global_step()); };
  timeline.reason =
      trainer.fit(model, regression_loader(4, {}), regression_loader(3, {}), std::move(run))
          .stop_reason();
  return timeline;
}

TEST(Validation, RunsEveryNEpochsOrSteps) {
  EXPECT_THAT(timeline_of({.max_epochs = 2}).validations, ElementsAre(4, 8));
  EXPECT_THAT(timeline_of({.check_val_every_n_epoch = 2, .max_epochs = 5}).validations,
              ElementsAre(8, 16));
  EXPECT_THAT(timeline_of({.max_epochs = 3, .val_check_interval = 3}).validations,
              ElementsAre(3, 6, 9, 12));
  EXPECT_THAT(timeline_of({.limit_val_batches = Limit::batches(0), .max_steps = 6}).validations,
              ElementsAre());
  EXPECT_THAT(
      timeline_of({.limit_train_batches = Limit::fraction(0.5), .max_epochs = 2}).validations,
      ElementsAre(2, 4));
}

TEST(Limits, WrapUpAnEpochThatTheyCutShortOnce) {
  const Timeline inside = timeline_of({.max_steps = 6});
  EXPECT_THAT(inside.validations, ElementsAre(4, 6));
  EXPECT_THAT(inside.epoch_ends, ElementsAre(4, 6));
  EXPECT_EQ(inside.reason, StopReason::max_steps);
  EXPECT_THAT(timeline_of({.max_steps = 8}).epoch_ends, ElementsAre(4, 8));
  EXPECT_THAT(timeline_of({.max_steps = 6, .val_check_interval = 3}).validations,
              ElementsAre(3, 6));
  EXPECT_THAT(timeline_of({.max_epochs = 0}).epoch_ends, ElementsAre());
  EXPECT_EQ(timeline_of({.max_epochs = 1, .max_steps = 6}).reason, StopReason::max_epochs);
}

TEST(Limits, TimeEndsARunThatHasNoOtherLimit) {
  const Timeline timeline =
      timeline_of({.max_time = 20ms}, [](BatchEnd&) { std::this_thread::sleep_for(20ms); });
  EXPECT_EQ(timeline.reason, StopReason::max_time);
  EXPECT_THAT(timeline.epoch_ends, testing::Each(testing::Le(1)));
}

TEST(Limits, ARequestedStopWaitsForTheWindowAndTheMinimum) {
  const auto stop = [](BatchEnd& end) { end.request_stop(); };
  EXPECT_EQ(timeline_of({}, stop).reason, StopReason::requested);
  EXPECT_THAT(timeline_of({.accumulate_grad_batches = 3}, stop).epoch_ends, ElementsAre(1));
  EXPECT_THAT(timeline_of({.min_steps = 5}, stop).epoch_ends, ElementsAre(4, 5));
  EXPECT_THAT(timeline_of({.min_epochs = 2}, stop).epoch_ends, ElementsAre(4, 8));
}

TEST(Cancellation, SkipsTheWrapUp) {
  std::stop_source source;
  const auto cancel = [&](BatchEnd& end) {
    if (end.global_step() == 6) source.request_stop();
  };
  const Timeline timeline = timeline_of({}, cancel, {.stop_token = source.get_token()});
  EXPECT_EQ(timeline.reason, StopReason::cancelled);
  EXPECT_THAT(timeline.validations, ElementsAre(4));
  EXPECT_THAT(timeline.epoch_ends, ElementsAre(4));
}

TEST(Cancellation, ComesFromAnotherThreadThatWatchesTheRun) {
  Model model;
  Trainer trainer(quiet());
  std::optional<StopReason> reason;
  std::jthread training([&](const std::stop_token& token) {
    reason = trainer.fit(model, DataLoader(RegressionStream(std::nullopt)), {.stop_token = token})
                 .stop_reason();
  });
  while (trainer.global_step() < 20 || !trainer.metrics().contains("train_loss"))
    std::this_thread::yield();
  training.request_stop();
  training.join();
  EXPECT_EQ(reason, StopReason::cancelled);
}

TEST(Cancellation, EndsAnEndlessValidationWithoutFigures) {
  std::stop_source source;
  Model model;
  Trainer trainer(quiet({.num_sanity_val_steps = 0}));
  trainer.add_callback(Spy()).evaluation_batch_end = [&](BatchEnd&) { source.request_stop(); };
  const FitResult result =
      trainer.fit(model, regression_loader(2, {}), DataLoader(RegressionStream(std::nullopt)),
                  {.stop_token = source.get_token()});
  EXPECT_EQ(result.stop_reason(), StopReason::cancelled);
  EXPECT_FALSE(result.metrics().contains("val_loss"));
}

TEST(Validation, HowOftenItRunsDoesNotChangeTheWeights) {
  const auto train = [](TrainerOptions options) {
    seed_everything(4);
    Model model;
    model.dropout->options.p(0.3);
    model.evaluation = [](const Batch&, Step&) { return torch::rand(3); };
    options.max_epochs = 3;
    const DataLoader loader = regression_loader(9, {.batch_size = 2, .shuffle = true});
    Trainer(quiet(options)).fit(model, loader, loader);
    return weights_of(model);
  };
  const torch::Tensor never = train({.limit_val_batches = Limit::batches(0)});
  EXPECT_TRUE(train({}).equal(never));
  EXPECT_TRUE(train({.num_sanity_val_steps = 0, .val_check_interval = 1}).equal(never));
}

TEST(Validation, RunsInEvalModeAndLeavesEachSubmodulesModeAlone) {
  Model model;
  model.dropout->eval();
  model.training = [&](const Batch& batch, Step&) {
    EXPECT_TRUE(model.first->is_training());
    EXPECT_FALSE(model.dropout->is_training());
    return model.loss(batch);
  };
  model.evaluation = [&](const Batch& batch, Step&) {
    EXPECT_FALSE(model.first->is_training());
    EXPECT_FALSE(model.loss(batch).requires_grad());
    EXPECT_FALSE(model.loss(batch).is_inference());
    return Output();
  };
  Trainer(quiet({.max_epochs = 2})).fit(model, regression_loader(2, {}), regression_loader(2, {}));
  EXPECT_TRUE(model.is_training());
  EXPECT_FALSE(model.dropout->is_training());
}

TEST(OverfitBatches, RepeatsTheFirstBatchesUnshuffled) {
  Model model;
  std::vector<double> seen;
  model.training = model.evaluation = [&](const Batch& batch, Step& step) {
    seen.push_back(batch[0].number() + (step.stage() == Stage::fit ? 0 : 100));
    return Output();
  };
  Trainer(quiet({.max_epochs = 2, .num_sanity_val_steps = 0, .overfit_batches = Limit::batches(2)}))
      .fit(model, counting_loader(50, {.shuffle = true}), counting_loader(50, {}));
  EXPECT_THAT(seen, ElementsAre(0, 1, 100, 101, 0, 1, 100, 101));
}

}  // namespace
