#include "support/models.h"
#include "support/support.h"

namespace {

using namespace fulgur;
using namespace support;
using testing::ElementsAre;

TEST(Monitors, LogWhatTheStepUsed) {
  Model model;
  model.training = [&](const Batch& batch, Step& step) {
    step.count("tokens", 3);
    return model.loss(batch);
  };
  model.configure = [&](Optimizers& optimizers) {
    optimizers.add<torch::optim::SGD>(model.parameters(), 0.1)
        .schedule(StepLR({.interval = Interval::step}));
  };
  double norm = 0;
  Trainer trainer(quiet({.gradient_clip_val = 1e-3, .max_steps = 2}));
  trainer.add_callback(LearningRateMonitor());
  trainer.add_callback(ThroughputMonitor());
  trainer.add_callback(GradientNormMonitor({.per_parameter = true}));
  trainer.add_callback(MemoryMonitor());
  trainer.add_callback(LambdaCallback({.on_before_optimizer_step = [&](OptimizerStep&) {
    norm = torch::nn::utils::clip_grad_norm_(model.parameters(), 1e9);
  }}));
  const FitResult result = trainer.fit(model, regression_loader(8, {.batch_size = 4}));
  const Metrics metrics = result.metrics();
  EXPECT_DOUBLE_EQ(metrics["lr-SGD"], 0.01);
  EXPECT_EQ(metrics["tokens_per_second"], result.throughput().per_second("tokens"));
  EXPECT_NEAR(metrics["grad_norm"], norm, 1e-6);
  EXPECT_LT(metrics["grad_norm/second.bias"], norm);
  EXPECT_GT(metrics["memory_mib"], 10);
  EXPECT_GE(metrics["peak_memory_mib"], metrics["memory_mib"]);
}

TEST(WeightAveraging, ValidatesOnTheAverageAndLeavesTrainingAlone) {
  const DataLoader loader = regression_loader(3, {});
  std::vector<torch::Tensor> trail;
  Model plain;
  Trainer reference(quiet({.max_epochs = 2}));
  reference.add_callback(LambdaCallback(
      {.on_train_batch_end = [&](BatchEnd&) { trail.push_back(weights_of(plain)); }}));
  reference.fit(plain, loader);

  torch::Tensor exponential = trail[0];
  for (size_t i = 1; i < trail.size(); ++i) exponential = (0.75 * exponential) + (0.25 * trail[i]);
  const std::vector<std::pair<WeightAveragingOptions, torch::Tensor>> cases = {
      {{.decay = 0.75}, exponential}, {{.every_n = 2, .start = 2}, (trail[3] + trail[5]) / 2}};
  for (const auto& [options, expected] : cases) {
    Model model;
    torch::Tensor validated;
    Trainer trainer(quiet({.max_epochs = 2}));
    trainer.add_callback(WeightAveraging(options));
    trainer.add_callback(LambdaCallback(
        {.on_validation_epoch_end = [&](EpochEnd&) { validated = weights_of(model); }}));
    trainer.fit(model, loader, loader);
    EXPECT_LT(distance(validated, expected), 1e-6);
    EXPECT_LT(distance(weights_of(model), expected), 1e-6);
  }
  Model model;
  Trainer by_epoch(quiet({.max_epochs = 2}));
  by_epoch.add_callback(WeightAveraging({.interval = Interval::epoch}));
  by_epoch.fit(model, loader);
  EXPECT_LT(distance(weights_of(model), (trail[2] + trail[5]) / 2), 1e-6);
}

TEST(WeightAveragingAndFreeze, ResumeExactlyFromEveryStep) {
  const DataLoader loader = regression_loader(2, {});
  const Messages messages;
  const auto make_trainer = [](const TempDir& root, int64_t steps) {
    Trainer trainer({.default_root_dir = root.path(), .max_steps = steps});
    trainer.add_callback(WeightAveraging({.decay = 0.5}));
    trainer.add_callback(Freeze({.from = 1, .modules = {"first"}, .until = 2}));
    return trainer;
  };
  const TempDir whole_root;
  Model whole;
  make_trainer(whole_root, 6).fit(whole, loader, loader);
  for (int64_t stop = 1; stop < 6; ++stop) {
    const TempDir root;
    Model first;
    make_trainer(root, stop).fit(first, loader, loader);
    Model second;
    make_trainer(root, 6).fit(second, loader, loader, {.ckpt_path = "last"});
    EXPECT_EQ(distance(weights_of(second), weights_of(whole)), 0) << stop;
  }
  Model tested;
  make_trainer(whole_root, 6).test(tested, loader, {.ckpt_path = "last"});
  EXPECT_EQ(distance(weights_of(tested), weights_of(whole)), 0);
}

TEST(Freeze, HoldsAModuleStillForItsSpanOnly) {
  Model model;
  model.first->bias.requires_grad_(false);
  torch::Tensor before = weights_of(*model.first);
  std::vector<bool> moved;
  Trainer trainer(quiet({.max_steps = 4}));
  trainer.add_callback(Freeze({.interval = Interval::step, .modules = {"first"}, .until = 2}));
  trainer.add_callback(LambdaCallback({.on_train_batch_end = [&](BatchEnd&) {
    moved.push_back(
        distance(std::exchange(before, weights_of(*model.first)), weights_of(*model.first)) > 0);
    EXPECT_EQ(model.first->is_training(), moved.back());
  }}));
  trainer.fit(model, regression_loader(4, {}));
  EXPECT_THAT(moved, ElementsAre(false, false, true, true));
  EXPECT_FALSE(model.first->bias.requires_grad());

  trainer.add_callback(Freeze({.modules = {"frist"}}));
  EXPECT_THAT(error_of([&] { trainer.fit(model, regression_loader(4, {})); }),
              Mentions("frist", "first, dropout"));
}

TEST(PredictionWriter, StreamsArraysAndKeepsNothingInMemory) {
  struct Echo : Module {
    Output predict_step(const Batch& batch, Step& step) override {
      const torch::Tensor x = batch[0].tensor();
      return dict({{"../x", x.unsqueeze(1).expand({-1, ragged ? step.batch_idx() + 1 : 2})}});
    }
    bool ragged = false;
  } model;
  const TempDir folder;
  Trainer trainer(quiet());
  trainer.add_callback(PredictionWriter({.dirpath = folder.path()}));
  const DataLoader loader = counting_loader(3, {.batch_size = 2});
  EXPECT_TRUE(trainer.predict(model, loader, {.return_predictions = false}).empty());

  const auto path = folder.path() / "predictions.%2E%2E%2Fx.npy";
  std::string bytes = read_file(path);
  ASSERT_EQ(bytes.size(), 128 + (6 * sizeof(double)));
  EXPECT_THAT(bytes.substr(0, 128), Mentions("NUMPY", "'<f8'", " 3, 2)"));
  EXPECT_THAT(values_of(torch::from_blob(bytes.data() + 128, {6}, torch::kDouble)),
              ElementsAre(0, 0, 1, 1, 2, 2));

  model.ragged = true;
  EXPECT_THAT(error_of([&] { trainer.predict(model, loader); }), Mentions("pad", "Double[1, 2]"));
  EXPECT_EQ(read_file(path), bytes);
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
}

}  // namespace
