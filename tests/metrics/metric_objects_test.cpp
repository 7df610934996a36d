#include <cmath>

#include "support/models.h"
#include "support/support.h"

namespace {

using namespace fulgur;
using namespace support;
using testing::ElementsAre;

struct Count : Metric {
  void update(const Batch& batch) { accumulate("n", torch::tensor(batch[0].tensor().size(0))); }
  torch::Tensor value(const State& totals) const override { return totals.get<torch::Tensor>("n"); }
};

/// Counts its samples with one object in all stages.
struct CountingModel : Model {
  CountingModel() {
    training = [this](const Batch& batch, Step& step) {
      count.update(batch);
      step.log("train_n", count, options);
      return loss(batch);
    };
    evaluation = [this](const Batch& batch, Step& step) {
      count.update(batch);
      step.log("val_n", count);
      step.log("val_again", count);
      return Output();
    };
  }
  Count count;
  LogOptions options;
};

TEST(MetricObjects, LeaveSanityOutAndKeepStagesAndLoadersApart) {
  CountingModel model;
  std::vector<double> computed;
  const auto record = [&](EpochEnd&) { computed.push_back(model.count.compute().item<double>()); };
  Trainer trainer(quiet({.max_epochs = 2}));
  trainer.add_callback(
      LambdaCallback({.on_train_epoch_end = record, .on_validation_epoch_end = record}));
  const DataLoader train = regression_loader(10, {.batch_size = 4});
  const DataLoader val = regression_loader(16, {.batch_size = 4});
  const Metrics metrics = trainer.fit(model, train, val).metrics();
  EXPECT_EQ(metrics["train_n"], 10);
  EXPECT_EQ(metrics["val_n"], 16);
  EXPECT_EQ(metrics["val_again"], 16);
  EXPECT_THAT(computed, ElementsAre(8, 16, 10, 16, 10));
  EXPECT_THAT(error_of([&] { model.count.compute(); }), Mentions("no update"));

  const Metrics both = trainer.validate(model, {train, val});
  EXPECT_EQ(both["val_n/dataloader_idx_0"], 10);
  EXPECT_EQ(both["val_n/dataloader_idx_1"], 16);
}

TEST(MetricObjects, SurviveValidationInsideAnEpochAndGiveStepValues) {
  CountingModel model;
  model.options.on_step = true;
  const Metrics metrics =
      Trainer(quiet({.max_epochs = 1, .val_check_interval = 1}))
          .fit(model, regression_loader(10, {.batch_size = 4}), regression_loader(3, {}))
          .metrics();
  EXPECT_EQ(metrics["train_n_step"], 2);
  EXPECT_EQ(metrics["train_n_epoch"], 10);
  EXPECT_EQ(metrics["val_n"], 3);
}

TEST(MetricObjects, GiveTheEpochsValueAndNoMeanOfBatches) {
  const torch::Tensor scores = torch::tensor({0.1, 0.2, 0.3, 0.4});
  const torch::Tensor labels = torch::tensor({0, 1, 0, 1});
  AUROC auroc({.task = Task::binary});
  ConfusionMatrix matrix({.task = Task::binary, .threshold = 0.35});
  Model model;
  model.evaluation = [&](const Batch& batch, Step& step) {
    auroc.update(batch[0].tensor(), batch[1].tensor());
    matrix.update(batch[0].tensor(), batch[1].tensor());
    step.log("auroc", auroc);
    step.log("matrix", matrix);
    return Output();
  };
  torch::Tensor counts;
  Trainer trainer(quiet());
  trainer.add_callback(
      LambdaCallback({.on_test_epoch_end = [&](EpochEnd&) { counts = matrix.compute(); }}));
  for (int pass = 0; pass < 2; ++pass) {
    // Each batch alone is ranked perfectly.
    const Metrics metrics =
        trainer.test(model, DataLoader(TensorDataset({scores, labels}), {.batch_size = 2}));
    EXPECT_THAT(metrics.keys(), ElementsAre("auroc"));
    EXPECT_EQ(metrics["auroc"], 0.75);
    EXPECT_THAT(values_of(counts), ElementsAre(2, 0, 1, 1));
  }
}

TEST(MetricObjects, ResumeInsideAnEpochAndJustBeforeItsEnd) {
  for (const int64_t saved_at : {1, 3}) {
    const TempDir folder;
    const Messages messages;
    const DataLoader train = regression_loader(10, {.batch_size = 4});
    const auto make_trainer = [&](bool saves) {
      Trainer trainer(quiet({.max_epochs = 1}));
      trainer.add_callback(LambdaCallback({.on_train_batch_end = [&, saves](BatchEnd& end) {
        if (saves && end.global_step() == saved_at) end.request_checkpoint(folder.path() / "a");
      }}));
      return trainer;
    };
    CountingModel first;
    make_trainer(true).fit(first, train);
    CountingModel second;
    EXPECT_EQ(make_trainer(false)
                  .fit(second, train, {.ckpt_path = folder.path() / "a"})
                  .metrics()["train_n"],
              10);
  }
}

TEST(MetricObjects, ComputeTheEpochsValueThoughAResumeLeftNoBatchOfIt) {
  struct TwoErrors : Model {
    TwoErrors() {
      training = [this](const Batch& batch, Step& step) {
        auto [x, y] = batch.tensors<2>();
        squared.update(forward(x), y);
        absolute.update(forward(x), y);
        step.log("squared", squared);
        step.log("absolute", absolute);
        if (step.is_last_batch()) step.request_checkpoint(folder / "a");
        return loss(batch);
      };
      epoch_end = [this](EpochEnd&) {
        computed = {squared.compute().item<double>(), absolute.compute().item<double>()};
      };
    }
    MeanSquaredError squared;
    MeanAbsoluteError absolute;
    std::filesystem::path folder;
    std::vector<double> computed;
  } first, second;
  const TempDir folder;
  const Messages silenced;
  first.folder = folder.path();
  const DataLoader train = regression_loader(10, {.batch_size = 4});
  Trainer(quiet({.max_epochs = 1})).fit(first, train);
  Trainer(quiet({.max_epochs = 1})).fit(second, train, {.ckpt_path = folder.path() / "a"});
  EXPECT_THAT(second.computed, ElementsAre(first.computed.at(0), first.computed.at(1)));
  EXPECT_THAT(error_of([&] { second.squared.compute(); }), Mentions("no update"));
}

TEST(MetricObjects, AreWithdrawnAfterAnEpochWithoutThem) {
  CountingModel model;
  model.training = [&, counted = model.training](const Batch& batch, Step& step) {
    return step.current_epoch() == 1 ? Output(model.loss(batch)) : counted(batch, step);
  };
  std::vector<bool> present;
  model.epoch_end = [&](EpochEnd& end) { present.push_back(end.metrics().contains("train_n")); };
  Trainer(quiet({.max_epochs = 3})).fit(model, regression_loader(4, {}));
  EXPECT_THAT(present, ElementsAre(true, false, true));
}

TEST(MetricObjects, CanBeLoggedAtTheEpochsEndAlone) {
  struct Late : Model {
    Late() {
      register_state("count", count);
      training = [this](const Batch& batch, Step&) {
        count.update(batch);
        return loss(batch);
      };
      epoch_end = [this](EpochEnd& end) {
        end.log("n", count);
        logged.push_back(end.metrics()["n"]);
      };
    }
    Count count;
    std::vector<double> logged;
  } model;
  Trainer(quiet({.max_epochs = 2})).fit(model, regression_loader(10, {.batch_size = 4}));
  EXPECT_THAT(model.logged, ElementsAre(10, 10));
}

TEST(MetricObjects, ForgetADroppedWindow) {
  CountingModel model;
  model.training = [&, counted = model.training](const Batch& batch, Step& step) {
    return counted(batch, step).tensor() * (step.batch_idx() == 1 ? NAN : 1);
  };
  const Messages messages;
  Trainer trainer(quiet({.max_epochs = 1, .on_non_finite = NonFinite::skip}));
  EXPECT_EQ(trainer.fit(model, regression_loader(10, {.batch_size = 4})).metrics()["train_n"], 6);
}

TEST(MetricObjects, MustOutliveTheEpoch) {
  Model model;
  model.evaluation = [](const Batch& batch, Step& step) {
    Count local;
    local.update(batch);
    step.log("n", local);
    return Output();
  };
  EXPECT_THAT(error_of([&] { Trainer(quiet()).test(model, regression_loader(2, {})); }),
              Mentions("\"n\"", "member"));
}

TEST(MetricClasses, AgreeWithCountsMadeByHand) {
  const torch::Tensor preds = torch::tensor({0, 0, 1, 1, 2, 0});
  const torch::Tensor target = torch::tensor({0, 1, 1, 1, 0, -1});
  const auto score = [&](auto metric) {
    metric.update(preds, target);
    return metric.compute().template item<double>();
  };
  const ClassificationOptions macro{
      .average = Average::macro, .ignore_index = -1, .num_classes = 4};
  EXPECT_DOUBLE_EQ(score(Accuracy({.ignore_index = -1, .num_classes = 4})), 0.6);
  EXPECT_DOUBLE_EQ(score(PrecisionScore(macro)), (0.5 + 1 + 0) / 3);
  EXPECT_DOUBLE_EQ(score(Recall(macro)), (0.5 + (2.0 / 3) + 0) / 3);
  EXPECT_DOUBLE_EQ(score(F1Score(macro)), (0.5 + 0.8 + 0) / 3);
  EXPECT_DOUBLE_EQ(score(MeanSquaredError()), 1);
  EXPECT_DOUBLE_EQ(score(MeanAbsoluteError()), 4.0 / 6);
  EXPECT_DOUBLE_EQ(score(R2Score()), 1 - (6 / (4 - (4.0 / 6))));

  Perplexity perplexity({.ignore_index = -1});
  perplexity.update(torch::zeros({6, 7}), target);
  EXPECT_NEAR(perplexity.compute().item<double>(), 7, 1e-5);
  AveragePrecision tied({.task = Task::binary});
  tied.update(torch::tensor({0.9, 0.5, 0.5}), torch::tensor({1, 1, 0}));
  EXPECT_DOUBLE_EQ(tied.compute().item<double>(), (1 + (2.0 / 3)) / 2);
}

TEST(MetricClasses, NameWhatIsWrongWithTheirInput) {
  EXPECT_THAT(error_of([] { Accuracy(ClassificationOptions{}).reset(); }), Mentions("num_classes"));
  Accuracy accuracy({.num_classes = 3});
  EXPECT_THAT(error_of([&] { accuracy.update(torch::zeros({2, 4}), torch::tensor({0, 1})); }),
              Mentions("Accuracy", "[N, 3", "Float[2, 4]"));
  EXPECT_THAT(error_of([&] { accuracy.update(torch::zeros({2, 3}), torch::tensor({0, -100})); }),
              Mentions("-100", "ignore_index"));
  EXPECT_THAT(error_of([] { MeanSquaredError().update(torch::zeros({2, 1}), torch::zeros(2)); }),
              Mentions("one shape"));
}

}  // namespace
