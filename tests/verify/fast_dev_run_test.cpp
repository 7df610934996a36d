#include "support/models.h"
#include "support/support.h"

namespace {

using fulgur::FastDevRun;
using support::Model;
using support::quiet;
using support::regression_loader;

struct CountedModel : Model {
  CountedModel() {
    training = [this](const fulgur::Batch& batch, fulgur::Step& step) {
      if (!step.verifying()) ++trained;
      return loss(batch);
    };
    evaluation = [this](const fulgur::Batch& batch, fulgur::Step& step) {
      ++(step.verifying() ? rehearsed : evaluated);
      return loss(batch);
    };
  }
  int trained = 0, evaluated = 0, rehearsed = 0;
};

TEST(FastDevRun, OnlyTakesOneBatchThroughEachLoopAndWritesNothing) {
  const support::TempDir root;
  const support::Messages messages;
  CountedModel model;
  fulgur::Trainer trainer({.check_val_every_n_epoch = 3,
                           .default_root_dir = root.path(),
                           .enable_progress_bar = false,
                           .fast_dev_run = FastDevRun::only,
                           .max_epochs = 9});
  trainer.add_logger(fulgur::CSVLogger());
  support::Spy& spy = trainer.add_callback(support::Spy());
  spy.train_start = [](fulgur::Context& context) {
    support::write_file(context.run_dir() / "a", "");
  };
  const auto loader = regression_loader(32, {.batch_size = 8});

  const fulgur::FitResult result = trainer.fit(model, loader, loader);
  EXPECT_EQ(result.stop_reason(), fulgur::StopReason::fast_dev_run);
  EXPECT_EQ(result.global_step(), 1);
  EXPECT_EQ(model.trained, 1);
  EXPECT_EQ(model.evaluated, 1);
  trainer.test(model, loader);
  EXPECT_EQ(model.evaluated, 2);
  EXPECT_EQ(trainer.predict(model, loader).size(), 1);
  EXPECT_TRUE(std::filesystem::is_empty(root.path()));
}

TEST(FastDevRun, PlansSchedulesForTheRealRun) {
  Model model;
  int64_t planned = 0;
  model.configure = [&](fulgur::Optimizers& optimizers) {
    planned = optimizers.estimated_stepping_batches();
    optimizers.add<torch::optim::SGD>(model.parameters(), 0.1);
  };
  fulgur::Trainer(quiet({.fast_dev_run = FastDevRun::only, .max_epochs = 5}))
      .fit(model, regression_loader(32, {.batch_size = 8}));
  EXPECT_EQ(planned, 20);
}

TEST(FastDevRun, BeforeFitLeavesTheRealRunAsItIs) {
  const support::Messages messages;
  for (const bool stream : {false, true}) {
    const auto weights_after = [&](FastDevRun level) {
      CountedModel model;
      model.dropout->options.p(0.3);
      model.configure = [&](fulgur::Optimizers& optimizers) {
        optimizers.add<torch::optim::Adam>(model.parameters(), 0.01)
            .schedule(fulgur::StepLR({.gamma = 0.5}));
      };
      fulgur::seed_everything(1);
      fulgur::TrainerOptions options = quiet({.fast_dev_run = level, .max_epochs = 2});
      if (level != FastDevRun::off) options.verify = fulgur::Verify::strict;
      fulgur::Trainer(options).fit(
          model,
          stream ? fulgur::DataLoader(support::RegressionStream(32), {.batch_size = 8})
                 : regression_loader(32, {.batch_size = 8, .shuffle = true}),
          regression_loader(16, {.batch_size = 8}));
      EXPECT_EQ(model.trained, 8);
      EXPECT_EQ(model.rehearsed, level == FastDevRun::off ? 0 : 1);
      return support::weights_of(model);
    };
    EXPECT_TRUE(weights_after(FastDevRun::off).equal(weights_after(FastDevRun::before_fit)));
  }
}

TEST(FastDevRun, BeforeFitIgnoresARequestForACheckpoint) {
  const support::TempDir root;
  Model model;
  int requests = 0;
  model.training = [&](const fulgur::Batch& batch, fulgur::Step& step) {
    if (step.verifying()) {
      step.request_checkpoint(root.path() / "trial.safetensors");
      ++requests;
    }
    return model.loss(batch);
  };
  fulgur::Trainer(quiet({.fast_dev_run = FastDevRun::before_fit, .max_steps = 1}))
      .fit(model, regression_loader(8, {.batch_size = 8}));
  EXPECT_EQ(requests, 1);
  EXPECT_TRUE(std::filesystem::is_empty(root.path()));
}

TEST(FastDevRun, BeforeFitMeetsAnErrorAtTheEpochsEndBeforeTrainingStarts) {
  CountedModel model;
  model.epoch_end = [](fulgur::EpochEnd& end) { end.metrics().at("misspelt"); };
  const torch::Tensor before = support::weights_of(model);
  fulgur::Trainer trainer(quiet({.fast_dev_run = FastDevRun::before_fit, .max_epochs = 2}));
  EXPECT_THAT(
      support::error_of([&] { trainer.fit(model, regression_loader(32, {.batch_size = 8})); }),
      support::Mentions("misspelt"));
  EXPECT_EQ(model.trained, 0);
  EXPECT_TRUE(support::weights_of(model).equal(before));
}

}  // namespace
