#include "support/models.h"
#include "support/support.h"

namespace {

using namespace fulgur;
using namespace support;

TEST(Trainer, RefusesImpossibleOptionsAtOnce) {
  const std::vector<std::pair<std::string, TrainerOptions>> cases = {
      {"accumulate_grad_batches", {.accumulate_grad_batches = 0}},
      {"check_val_every_n_epoch", {.check_val_every_n_epoch = 0}},
      {"gradient_clip_val", {.gradient_clip_val = NAN}},
      {"log_every_n_steps", {.log_every_n_steps = 0}},
      {"max_epochs", {.max_epochs = -1}},
      {"max_time", {.max_time = std::chrono::seconds(-1)}},
      {"min_steps", {.max_steps = 1, .min_steps = 2}},
      {"num_sanity_val_steps", {.num_sanity_val_steps = -1}},
      {"overfit_batches", {.overfit_batches = Limit::batches(0)}},
      {"val_check_interval", {.check_val_every_n_epoch = 2, .val_check_interval = 5}}};
  for (const auto& [name, options] : cases)
    EXPECT_THAT(error_of([&] { const Trainer trainer(options); }), Mentions(name));
}

TEST(Trainer, RefusesAnEmptyLoaderBeforeTraining) {
  Model model;
  Trainer trainer(quiet({.num_sanity_val_steps = 0}));
  const DataLoader good = regression_loader(3, {});
  EXPECT_THAT(error_of([&] { trainer.fit(model, regression_loader(0, {})); }),
              Mentions("training", "empty"));
  EXPECT_THAT(error_of([&] {
                trainer.fit(model, good,
                            {good, regression_loader(3, {.batch_size = 4, .drop_last = true})});
              }),
              Mentions("validation loader at index 1", "drop_last"));
  EXPECT_EQ(trainer.global_step(), 0);
  EXPECT_THAT(error_of([&] { trainer.test(model, regression_loader(0, {})); }),
              Mentions("test", "empty"));
}

TEST(Trainer, NamesWhatAModuleLacks) {
  struct Bare : Module {};
  struct Stepless : Bare {
    void configure_optimizers(Optimizers& all) override {
      all.add<torch::optim::SGD>(parameters(), 0.1);
    }
  };
  Bare bare;
  Stepless stepless;
  DataModule nothing;
  Trainer trainer(quiet());
  const DataLoader loader = regression_loader(1, {});
  EXPECT_THAT(error_of([&] { trainer.fit(bare, loader); }),
              Mentions("Bare", "configure_optimizers"));
  EXPECT_THAT(error_of([&] { trainer.fit(stepless, loader); }), Mentions("register_module"));
  stepless.register_parameter("weight", torch::ones(1));
  EXPECT_THAT(error_of([&] { trainer.fit(stepless, loader); }), Mentions("training_step"));
  EXPECT_THAT(error_of([&] { trainer.validate(bare, loader); }), Mentions("validation_step"));
  EXPECT_THAT(error_of([&] { trainer.test(bare, loader); }), Mentions("test_step"));
  EXPECT_THAT(error_of([&] { trainer.predict(bare, loader); }), Mentions("predict_step"));
  EXPECT_THAT(error_of([&] { trainer.fit(bare, nothing); }), Mentions("train_dataloader"));
  EXPECT_THAT(error_of([&] { trainer.validate(bare, nothing); }), Mentions("val_dataloader"));
}

TEST(Trainer, PredictsInOrderWithoutGradients) {
  Model model;
  model.dropout->options.p(0.5);
  const std::vector<Output> batches =
      Trainer(quiet()).predict(model, regression_loader(5, {.batch_size = 2, .num_workers = 2}));
  ASSERT_EQ(batches.size(), 3);
  const torch::Tensor predicted = torch::cat(list(batches).leaves());
  model.eval();
  EXPECT_FALSE(predicted.requires_grad());
  EXPECT_LT(
      distance(predicted,
               model.forward((*regression_loader(5, {.batch_size = 5}).epoch(0))[0].tensor())),
      1e-6);
}

TEST(Trainer, ASecondFitStartsAfresh) {
  struct Counter final : Callback {
    void on_train_batch_end(BatchEnd& /*end*/) override { ++batches; }
    void save_state(State& state) const override { state.set("batches", batches); }
    void load_state(const State& state) override { batches = state.get<int>("batches"); }
    int batches = 0;
  };
  Model twice;
  Model once_each;
  for (Model* model : {&twice, &once_each}) {
    model->configure = [model](Optimizers& all) {
      all.add<torch::optim::Adam>(model->parameters());
    };
  }
  Trainer trainer(quiet({.max_epochs = 1}));
  const Counter& counter = trainer.add_callback(Counter());
  for (int i = 0; i < 2; ++i) {
    EXPECT_EQ(trainer.fit(twice, regression_loader(3, {})).global_step(), 3);
    Trainer(quiet({.max_epochs = 1})).fit(once_each, regression_loader(3, {}));
  }
  EXPECT_EQ(counter.batches, 3);
  EXPECT_TRUE(weights_of(twice).equal(weights_of(once_each)));
}

TEST(Trainer, MakesOneRunAtATime) {
  Model model;
  Trainer trainer(quiet({.max_epochs = 1}));
  model.epoch_end = [&](EpochEnd&) {
    EXPECT_THAT(error_of([&] { trainer.test(model, regression_loader(1, {})); }),
                Mentions("one at a time"));
    EXPECT_THAT(error_of([&] { trainer.add_callback(Spy()); }), Mentions("add_callback"));
  };
  EXPECT_EQ(trainer.fit(model, regression_loader(2, {})).epochs(), 1);
}

TEST(Trainer, TrainsUnderTheCallersNoGradGuard) {
  Model model;
  const torch::Tensor before = weights_of(model);
  const torch::NoGradGuard no_grad;
  Trainer(quiet({.max_epochs = 1})).fit(model, regression_loader(2, {}));
  EXPECT_FALSE(weights_of(model).equal(before));
  EXPECT_FALSE(torch::GradMode::is_enabled());
}

TEST(Trainer, SaysSoWhenARunWasTooShortToValidateOrLog) {
  const TempDir root;
  const Messages messages;
  Model model;
  Trainer({.default_root_dir = root.path(), .max_epochs = 2, .val_check_interval = 100})
      .fit(model, regression_loader(8, {.batch_size = 4}), regression_loader(4, {}));
  EXPECT_THAT(messages.warnings(), Mentions("before any validation", "val_check_interval"));
  EXPECT_THAT(messages.text(), Mentions("log_every_n_steps is 50"));
}

}  // namespace
