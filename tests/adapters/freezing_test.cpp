#include "adapters/adapted.h"
#include "support/models.h"

namespace {

using namespace fulgur;
using namespace support;
using testing::ElementsAre;

TEST(Freezing, FollowsPatternsAndExceptions) {
  TinyLanguageModel model(/*tied=*/true);
  model.forward(counting_tokens()).sum().backward();
  freeze(model, {"*"}, {.except = {"head", "up.bias"}});
  EXPECT_THAT(trainable_names(model), ElementsAre("embedding.weight", "up.bias", "head.weight"));
  EXPECT_FALSE(model.up->weight.grad().defined());
  EXPECT_TRUE(model.up->is_training());

  freeze(model, {"embedding"});
  unfreeze(model, {"*.bias"}, {.except = {"attention", "mix", "down"}});
  EXPECT_THAT(trainable_names(model), ElementsAre("norm.bias", "up.bias"));
}

TEST(Freezing, APatternThatMatchesNothingIsAnError) {
  Model model;
  EXPECT_THAT(error_of([&] { freeze(model, {"first", "secnod"}); }),
              Mentions("freeze", "secnod", "first, dropout, second"));
  EXPECT_THAT(error_of([&] { unfreeze(model, {"*"}, {.except = {"*.bais"}}); }),
              Mentions("*.bais"));
  EXPECT_THAT(error_of([&] { freeze(model, {}); }), Mentions("no pattern"));
  EXPECT_EQ(trainable_names(model).size(), 4);
  Trainer trainer(quiet({.max_steps = 1}));
  trainer.add_callback(Freeze({.except = {"hed"}, .from = 5, .modules = {"*"}}));
  EXPECT_THAT(error_of([&] { trainer.fit(model, regression_loader(4, {})); }), Mentions("hed"));
}

TEST(Freezing, TheCallbackLeavesItsExceptionsInTraining) {
  Model model;
  const auto inner = model.first->register_module("inner", torch::nn::Dropout());
  const auto off = model.first->register_module("off", torch::nn::Dropout());
  int64_t steps = 0;
  model.training = [&](const Batch& batch, Step& step) {
    if (step.global_step() == 0) {
      EXPECT_THAT(trainable_names(model), ElementsAre("first.bias", "second.bias"));
    } else {
      EXPECT_EQ(trainable_names(model).size(), 4);
    }
    EXPECT_EQ(model.first->is_training(), step.global_step() > 0);
    EXPECT_TRUE(inner->is_training() && !off->is_training());
    steps += step.verifying() ? 0 : 1;
    return model.loss(batch);
  };
  off->eval();
  Trainer trainer(quiet({.max_steps = 2}));
  trainer.add_callback(Freeze({.except = {"*.bias", "first.inner", "first.off"},
                               .interval = Interval::step,
                               .modules = {"*"},
                               .until = 1}));
  trainer.fit(model, regression_loader(8, {.batch_size = 4}));
  EXPECT_EQ(steps, 2);
}

}  // namespace
