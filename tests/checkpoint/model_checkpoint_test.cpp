#include "support/models.h"
#include "support/support.h"

namespace {

using namespace fulgur;
using namespace support;
using testing::ElementsAre;
namespace fs = std::filesystem;

using testing::UnorderedElementsAre;

std::vector<std::string> files_in(const fs::path& folder) {
  std::vector<std::string> names;
  for (const auto& entry : fs::directory_iterator(folder)) names.push_back(entry.path().filename());
  return names;
}

/// Two steps an epoch. Its one weight is the number of steps made, and validations have set scores.
struct Scored : Module {
  explicit Scored(std::vector<double> by_epoch = {}) : scores(std::move(by_epoch)) {}
  void configure_optimizers(Optimizers& all) override {
    all.add<torch::optim::SGD>(parameters(), 1.0);
  }
  Output training_step(const Batch& /*batch*/, Step& step) override {
    step.log("distance", std::abs(step.global_step() - 3));
    return -steps;
  }
  Output validation_step(const Batch& /*batch*/, Step& step) override {
    step.log("val/score", scores.empty() ? 0 : scores.at(step.current_epoch()));
    return {};
  }
  Output test_step(const Batch& /*batch*/, Step& step) override {
    step.log("steps", steps);
    return {};
  }
  Output predict_step(const Batch& /*batch*/, Step& /*step*/) override { return steps.clone(); }
  std::vector<double> scores;
  torch::Tensor steps = register_parameter("steps", torch::zeros({}));
};

double steps_in(const fs::path& checkpoint) {
  Scored model;
  load_weights(model, checkpoint);
  return model.steps.item<double>();
}

class Checkpoints : public testing::Test {
 protected:
  const ModelCheckpoint& fit(ModelCheckpointOptions saving, TrainerOptions options,
                             std::vector<double> scores = {}, const fs::path& from = "") {
    options.default_root_dir = root;
    trainer = Trainer(quiet(options));
    const ModelCheckpoint& callback = trainer.add_callback(ModelCheckpoint(std::move(saving)));
    Scored model(std::move(scores));
    trainer.fit(model, loader, loader, {.ckpt_path = from});
    return callback;
  }
  std::vector<std::string> files() const {
    return files_in(root / "fulgur_logs/version_0/checkpoints");
  }

  TempDir temporary;
  fs::path root = temporary.path() / "root";
  Messages messages;
  DataLoader loader = counting_loader(2, {});
  Trainer trainer;
};

TEST_F(Checkpoints, AreOnByDefault) {
  Scored model;
  Trainer({.default_root_dir = root, .max_epochs = 6, .verify = Verify::off}).fit(model, loader);
  EXPECT_THAT(files(), UnorderedElementsAre("epoch=5-step=12.ckpt", "last.ckpt"));
}

TEST_F(Checkpoints, LastIsTheLastAndBestIsTheBest) {
  const auto& callback = fit({.monitor = "val/score"}, {.max_epochs = 4}, {3, 1, 2, 4});
  EXPECT_THAT(files(), UnorderedElementsAre("epoch=1-step=4.ckpt", "last.ckpt"));
  EXPECT_EQ(steps_in(callback.best_model_path()), 4);
  EXPECT_EQ(steps_in(callback.last_model_path()), 8);
  EXPECT_EQ(callback.best_model_score(), 1);
}

TEST_F(Checkpoints, ANaNIsNeverBestAndPatternsAreFilledIn) {
  fit({.filename = "{epoch:02d}_{val/score:.1f}",
       .mode = Mode::max,
       .monitor = "val/score",
       .save_last = false,
       .save_top_k = 2},
      {.max_epochs = 5}, {NAN, 1, 3, NAN, 2});
  EXPECT_THAT(files(),
              UnorderedElementsAre("epoch=02_val_score=3.0.ckpt", "epoch=04_val_score=2.0.ckpt"));
}

TEST_F(Checkpoints, TheNewestIsKeptWhenStepsGainADigit) {
  fit({.every_n_train_steps = 3, .filename = "{step}", .save_last = false, .save_top_k = 2},
      {.max_steps = 13});
  EXPECT_THAT(files(), UnorderedElementsAre("step=9.ckpt", "step=12.ckpt"));
  Scored model;
  EXPECT_EQ(Trainer(quiet({.default_root_dir = root}))
                .test(model, loader, {.ckpt_path = "last"})["steps"],
            12);
}

TEST_F(Checkpoints, ComeByEpochsStepsOrTime) {
  const auto saved = [&](ModelCheckpointOptions saving) {
    fs::remove_all(root);
    saving.filename = "{step}";
    saving.save_last = false;
    fit(saving, {.max_epochs = 4});
    return files();
  };
  EXPECT_THAT(saved({.every_n_epochs = 2, .save_top_k = -1}),
              UnorderedElementsAre("step=4.ckpt", "step=8.ckpt"));
  EXPECT_THAT(saved({.every_n_train_steps = 2, .monitor = "distance"}), ElementsAre("step=4.ckpt"));
  EXPECT_EQ(saved({.save_top_k = -1, .train_time_interval = std::chrono::seconds(0)}).size(), 8);
  EXPECT_THAT(saved({.save_top_k = -1, .train_time_interval = std::chrono::hours(1)}),
              ElementsAre());
}

TEST_F(Checkpoints, OneNameIsReusedOrNumbered) {
  EXPECT_EQ(steps_in(fit({.filename = "best", .monitor = "val/score"}, {.max_epochs = 3}, {2, 1, 3})
                         .best_model_path()),
            4);
  EXPECT_THAT(files(), UnorderedElementsAre("best.ckpt", "last.ckpt"));

  const fs::path shared = temporary.path() / "shared";
  for (int run = 0; run < 2; ++run)
    fit({.dirpath = shared, .filename = "model"}, {.max_epochs = 1});
  EXPECT_THAT(files_in(shared),
              UnorderedElementsAre("model.ckpt", "model-v1.ckpt", "last.ckpt", "last-v1.ckpt"));
}

TEST_F(Checkpoints, TwoCallbacksNeverRemoveEachOthersFiles) {
  trainer = Trainer(quiet({.default_root_dir = root, .max_epochs = 3}));
  const auto& lowest = trainer.add_callback(ModelCheckpoint({.monitor = "val/score"}));
  const auto& highest =
      trainer.add_callback(ModelCheckpoint({.mode = Mode::max, .monitor = "val/score"}));
  Scored model({1, 2, 3});
  trainer.fit(model, loader, loader);
  EXPECT_EQ(steps_in(lowest.best_model_path()), 2);
  EXPECT_EQ(steps_in(highest.best_model_path()), 6);
}

TEST_F(Checkpoints, TheBestAreRememberedInAFolderThatMoved) {
  const std::vector<double> scores = {1, 3, 5, 2, 4};
  fit({.monitor = "val/score", .save_top_k = 2}, {.max_epochs = 3}, scores);
  fs::rename(root, temporary.path() / "moved");
  root = temporary.path() / "moved";
  const auto& callback =
      fit({.monitor = "val/score", .save_top_k = 2}, {.max_epochs = 5}, scores, "last");
  EXPECT_THAT(files(),
              UnorderedElementsAre("epoch=0-step=2.ckpt", "epoch=3-step=8.ckpt", "last.ckpt"));
  EXPECT_EQ(steps_in(callback.best_model_path()), 2);
}

TEST_F(Checkpoints, EveryEntryPointTakesLastBestOrAFile) {
  const fs::path best =
      fit({.monitor = "val/score", .save_weights_only = true}, {.max_epochs = 3}, {2, 1, 3})
          .best_model_path();
  Trainer another(quiet({.default_root_dir = root, .max_epochs = 4}));
  for (Trainer* one : {&trainer, &another}) {
    Scored model;
    EXPECT_EQ(one->test(model, loader, {.ckpt_path = "best"})["steps"], 4);
    EXPECT_EQ(one->predict(model, loader, {.ckpt_path = "last"})[0].number(), 6);
    one->validate(model, loader, {.ckpt_path = best});
    EXPECT_EQ(model.steps.item<double>(), 4);
  }
  Scored model;
  EXPECT_THAT(error_of([&] { another.fit(model, loader, {.ckpt_path = "best"}); }),
              Mentions("weights only"));
  EXPECT_EQ(another.fit(model, loader, {.ckpt_path = "last"}).global_step(), 8);
  Trainer elsewhere(quiet({.default_root_dir = temporary.path()}));
  EXPECT_THAT(error_of([&] { elsewhere.test(model, loader, {.ckpt_path = "last"}); }),
              Mentions("no \"last\" checkpoint"));
  EXPECT_THAT(error_of([&] { elsewhere.fit(model, loader, {.ckpt_path = "absent.ckpt"}); }),
              Mentions("absent.ckpt", "No such file"));
}

TEST_F(Checkpoints, AWrapUpCanBeBestButRemovesNothing) {
  EXPECT_EQ(steps_in(fit({.monitor = "val/score"}, {.max_steps = 3}, {2, 1}).best_model_path()), 3);
  EXPECT_THAT(files(),
              UnorderedElementsAre("epoch=0-step=2.ckpt", "epoch=1-step=3.ckpt", "last.ckpt"));
  Scored model;
  EXPECT_EQ(Trainer(quiet({.default_root_dir = root}))
                .test(model, loader, {.ckpt_path = "best"})["steps"],
            3);
}

TEST_F(Checkpoints, AHookMayAskForOne) {
  trainer = Trainer(quiet({.accumulate_grad_batches = 2, .max_epochs = 3}));
  trainer.add_callback(Spy()).train_batch_start = [&](BatchContext& batch) {
    if (batch.current_epoch() == 1 && batch.batch_idx() == 0)
      batch.request_checkpoint(root / "mine.ckpt");
  };
  Scored model;
  trainer.fit(model, loader);
  EXPECT_EQ(steps_in(root / "mine.ckpt"), 2);
}

TEST_F(Checkpoints, OneNaNLossLeavesTheGoodOnes) {
  Model model;
  model.training = [&](const Batch& batch, Step& step) {
    return model.loss(batch) * (step.global_step() < 3 ? 1 : NAN);
  };
  trainer = Trainer(quiet({.default_root_dir = root}));
  const auto& callback = trainer.add_callback(ModelCheckpoint({.every_n_train_steps = 1}));
  EXPECT_THROW(trainer.fit(model, regression_loader(9, {})), Error);
  Model loaded;
  load_weights(loaded, callback.last_model_path());
  EXPECT_TRUE(weights_of(loaded).equal(weights_of(model)));
}

TEST_F(Checkpoints, RefuseBadOptions) {
  EXPECT_THAT(error_of([] { ModelCheckpoint({.save_top_k = -2}); }), Mentions("save_top_k"));
  EXPECT_THAT(error_of([] { ModelCheckpoint({.every_n_train_steps = 0}); }),
              Mentions("every_n_train_steps"));
  for (const char* pattern : {"{epoch", "a/b", "{step:.2f}", "last", ""}) {
    EXPECT_THAT(error_of([&] { ModelCheckpoint({.filename = pattern}); }), Mentions("filename"));
  }
  EXPECT_THAT(error_of([&] { fit({.monitor = "val_score"}, {}); }),
              Mentions("val_score", "val/score"));
}

}  // namespace
