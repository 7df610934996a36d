#include "support/models.h"
#include "support/support.h"

namespace {

using namespace fulgur;
using namespace support;
using testing::ElementsAre;

using WeakTensor = c10::weak_intrusive_ptr<c10::StorageImpl>;

void run_every_loop(Trainer& trainer, Model& model) {
  const DataLoader loader = regression_loader(6, {.batch_size = 2});
  trainer.fit(model, loader, loader);
  trainer.test(model, loader);
}

TEST(FourBehaviours, BatchEndHooksGetWhatStepEndReturns) {
  Model model;
  model.step_end = [](const Output&, Step& step) { return dict({{"index", step.batch_idx()}}); };
  const torch::Tensor before = weights_of(model);
  Trainer trainer(quiet({.max_epochs = 1, .num_sanity_val_steps = 0}));
  std::vector<double> seen;
  Spy& spy = trainer.add_callback(Spy());
  spy.train_batch_end = spy.evaluation_batch_end = [&](BatchEnd& end) {
    EXPECT_THAT(end.output().keys(), ElementsAre("index"));
    seen.push_back(end.output()["index"].number());
  };
  run_every_loop(trainer, model);
  EXPECT_THAT(seen, ElementsAre(0, 1, 2, 0, 1, 2, 0, 1, 2));
  EXPECT_FALSE(weights_of(model).equal(before));
}

TEST(FourBehaviours, AnEmptyStepEndFreesTheStepsTensorsAtOnce) {
  Model model({.keep_outputs = true});
  std::vector<WeakTensor> made;
  model.training = model.evaluation = [&](const Batch& batch, Step&) {
    const torch::Tensor hidden = model.first(batch[0].tensor());
    const torch::Tensor loss = model.second(hidden).square().mean();
    made = {hidden.storage().getWeakStorageImpl(), loss.storage().getWeakStorageImpl()};
    return dict({{"loss", loss}, {"hidden", hidden}});
  };
  model.step_end = [](const Output&, Step&) { return Output(); };
  Trainer trainer(
      quiet({.accumulate_grad_batches = 2, .max_epochs = 1, .num_sanity_val_steps = 0}));
  int calls = 0;
  Spy& spy = trainer.add_callback(Spy());
  spy.train_batch_end = spy.evaluation_batch_end = [&](BatchEnd& end) {
    ++calls;
    EXPECT_TRUE(end.output().empty());
    for (const WeakTensor& tensor : made) EXPECT_TRUE(tensor.expired());
  };
  run_every_loop(trainer, model);
  EXPECT_EQ(calls, 9);
}

TEST(FourBehaviours, TrainBatchEndAlwaysGetsTheOutputUnscaled) {
  for (const int64_t accumulate : {1, 4}) {
    Model model;
    std::vector<double> returned;
    model.training = [&](const Batch& batch, Step&) {
      const torch::Tensor loss = model.loss(batch);
      returned.push_back(loss.item<double>());
      return loss;
    };
    Trainer trainer(quiet({.accumulate_grad_batches = accumulate, .max_epochs = 1}));
    std::vector<double> received;
    trainer.add_callback(Spy()).train_batch_end = [&](BatchEnd& end) {
      EXPECT_FALSE(end.output().tensor().requires_grad());
      received.push_back(end.output().number());
    };
    trainer.fit(model, regression_loader(13, {.batch_size = 2}));
    EXPECT_EQ(received.size(), 7);
    EXPECT_EQ(received, returned);
  }
}

TEST(FourBehaviours, EpochEndHoldsThisEpochsValuesFromEpochZeroOn) {
  Model model;
  model.training = [&](const Batch& batch, Step& step) {
    step.log("in_step", (10 * step.current_epoch()) + step.batch_idx(),
             {.on_epoch = true, .prog_bar = true});
    if (step.current_epoch() == 0) step.log("only_first", 1, {.on_step = false});
    return model.loss(batch);
  };
  model.evaluation = [](const Batch&, Step& step) {
    step.log("in_validation", step.current_epoch(), {.prog_bar = true});
    return Output();
  };
  model.epoch_end = [](EpochEnd& end) {
    EXPECT_EQ(end.metrics()["in_step"], (10 * end.current_epoch()) + 1);
    end.log("in_hook", end.current_epoch(), {.prog_bar = true});
  };
  Trainer trainer(quiet({.max_epochs = 3}));
  int epoch = 0;
  trainer.add_callback(Spy()).train_epoch_end = [&](EpochEnd& end) {
    for (const Metrics& metrics : {end.metrics(), end.progress_bar_metrics()}) {
      EXPECT_EQ(metrics["in_step_epoch"], (10 * epoch) + 1);
      EXPECT_EQ(metrics["in_step_step"], (10 * epoch) + 2);
      EXPECT_EQ(metrics["in_hook"], epoch);
      EXPECT_EQ(metrics["in_validation"], epoch);
    }
    EXPECT_EQ(end.metrics().contains("only_first"), epoch == 0);
    EXPECT_FALSE(end.progress_bar_metrics().contains("only_first"));
    ++epoch;
  };
  trainer.fit(model, regression_loader(3, {}), regression_loader(3, {}));
  EXPECT_EQ(epoch, 3);
}

TEST(FourBehaviours, KeptOutputsHaveEveryBatchOfEveryOptimizerAndLoader) {
  Model model({.keep_outputs = true});
  model.use_two_optimizers();
  model.training = model.evaluation = [&](const Batch& batch, Step& step) {
    const size_t index = step.optimizer_idx() + step.dataloader_idx();
    return dict({{"loss", model.loss(batch)}, {"id", (10 * index) + step.batch_idx()}});
  };
  Trainer trainer(
      quiet({.accumulate_grad_batches = 2, .max_epochs = 2, .num_sanity_val_steps = 0}));
  int calls = 0;
  Spy& spy = trainer.add_callback(Spy());
  spy.train_epoch_end = spy.evaluation_epoch_end = [&](EpochEnd& end) {
    ++calls;
    std::vector<double> ids;
    for (const size_t index : {0, 1}) {
      for (const Output& output : end.outputs(index)) {
        EXPECT_THAT(output.keys(), ElementsAre("loss", "id"));
        EXPECT_FALSE(output["loss"].tensor().requires_grad());
        ids.push_back(output["id"].number());
      }
    }
    EXPECT_THAT(ids, ElementsAre(0, 1, 2, 10, 11, 12));
    EXPECT_THAT(error_of([&] { end.outputs(2); }), Mentions("there are 2"));
  };
  const DataLoader loader = regression_loader(5, {.batch_size = 2});
  trainer.fit(model, loader, {loader, loader});
  EXPECT_EQ(calls, 4);
}

TEST(Outputs, AskingForOnesThatWereNotKeptNamesTheOption) {
  Model model;
  model.epoch_end = [](EpochEnd& end) { end.outputs(); };
  EXPECT_THAT(error_of([&] { Trainer(quiet()).fit(model, regression_loader(2, {})); }),
              Mentions("keep_outputs"));
}

TEST(Outputs, StepEndMayComputeTheLoss) {
  Model direct;
  Model late;
  late.training = [&](const Batch& batch, Step&) {
    return dict({{"prediction", late.forward(batch[0].tensor())}});
  };
  late.step_end = [](const Output& output, Step& step) {
    return torch::mse_loss(output["prediction"].tensor(), step.batch()[1].tensor());
  };
  for (Model* model : {&direct, &late})
    Trainer(quiet({.max_epochs = 1})).fit(*model, regression_loader(4, {}));
  EXPECT_TRUE(weights_of(late).equal(weights_of(direct)));
}

TEST(Outputs, NoGraphOutlivesItsStep) {
  Model model({.keep_outputs = true});
  std::vector<WeakTensor> activations;
  model.training = [&](const Batch& batch, Step& step) {
    // A branch that backward never reaches, so only dropping its graph frees what it saved.
    const torch::Tensor activation = model.first(batch[0].tensor()).exp();
    activations.push_back(activation.storage().getWeakStorageImpl());
    step.log("side", activation.mean(), {.on_epoch = true});
    return dict({{"loss", model.loss(batch)}, {"side", activation.sum()}});
  };
  model.epoch_end = [&](EpochEnd&) {
    for (const WeakTensor& activation : activations) EXPECT_TRUE(activation.expired());
  };
  Trainer(quiet({.max_epochs = 1})).fit(model, regression_loader(5, {}));
  EXPECT_EQ(activations.size(), 5);
}

}  // namespace
