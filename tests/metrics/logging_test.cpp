#include "support/models.h"
#include "support/property.h"
#include "support/support.h"

namespace {

using namespace fulgur;
using namespace support;
using testing::ElementsAre;

Metrics logged_in_test(const Loaders& loaders,
                       const std::function<void(const torch::Tensor&, Step&)>& log) {
  Model model;
  model.evaluation = [&](const Batch& batch, Step& step) {
    log(batch[0].tensor(), step);
    return Output();
  };
  return Trainer(quiet()).test(model, loaders);
}

RC_GTEST_PROP(Reduction, EqualsTheWholeDatasetsWhateverTheBatches, ()) {
  seed_everything(between(0, 1000));
  const torch::Tensor values = torch::randn(between(1, 50), torch::kDouble) * 100;
  const DataLoader loader(TensorDataset({values}),
                          {.batch_size = between(1, 12), .shuffle = maybe()});
  const Metrics metrics = logged_in_test(loader, [](const torch::Tensor& x, Step& step) {
    step.log("mean", x.mean());
    step.log("sum", x.sum(), {.reduce = Reduce::sum});
    step.log("min", x.min(), {.reduce = Reduce::min});
    step.log("max", x.max(), {.reduce = Reduce::max});
  });
  RC_ASSERT(std::abs(metrics["mean"] - values.mean().item<double>()) < 1e-10);
  RC_ASSERT(std::abs(metrics["sum"] - values.sum().item<double>()) < 1e-10);
  RC_ASSERT(metrics["min"] == values.min().item<double>());
  RC_ASSERT(metrics["max"] == values.max().item<double>());
}

TEST(Reduction, WeighsBySamplesWhereverTheBatchAxisIs) {
  const auto time_first = [](const std::vector<Tree>& samples) {
    return list({default_collate(samples)[0].tensor().expand({7, -1})});
  };
  const Metrics metrics =
      logged_in_test(counting_loader(10, {.batch_size = 4, .collate = time_first}),
                     [](const torch::Tensor& x, Step& step) { step.log("x", x.mean()); });
  EXPECT_EQ(metrics["x"], 4.5);
}

TEST(Reduction, TakesAWeightSetBeforeOrAfterTheLog) {
  const Metrics metrics =
      logged_in_test(counting_loader(3, {}), [](const torch::Tensor& x, Step& step) {
        step.log("by_loss_weight", step.batch_idx() == 0 ? NAN : x.item<double>());
        step.log("by_option", x, {.batch_size = step.batch_idx() == 2 ? 8 : 1});
        step.set_loss_weight(x);
      });
  EXPECT_DOUBLE_EQ(metrics["by_loss_weight"], 5.0 / 3);
  EXPECT_DOUBLE_EQ(metrics["by_option"], 1.7);
}

TEST(Reduction, LosesNoDigitsAndHidesNoNaN) {
  const Metrics metrics =
      logged_in_test(counting_loader(1, {}), [](const torch::Tensor&, Step& step) {
        for (int i = 0; i < 100'000; ++i) step.log("tenth", 0.1);
        for (const int64_t count : {16'777'216, 1})
          step.log("count", torch::tensor(count), {.reduce = Reduce::sum});
        for (const double value : {1.0, double{NAN}, 2.0})
          step.log("max", value, {.reduce = Reduce::max});
        for (const double value : {1.0, double{INFINITY}, 2.0}) step.log("infinite", value);
      });
  EXPECT_EQ(metrics["tenth"], 0.1);
  EXPECT_EQ(metrics["count"], 16'777'217);
  EXPECT_TRUE(std::isnan(metrics["max"]));
  EXPECT_EQ(metrics["infinite"], INFINITY);
}

TEST(Names, FollowLightnings) {
  const Metrics metrics = logged_in_test(
      {counting_loader(2, {}), counting_loader(4, {})}, [](const torch::Tensor& x, Step& step) {
        step.log("a", x);
        if (step.dataloader_idx() == 1) step.log("b", x, {.on_step = true});
        step.log("pooled", x, {.add_dataloader_idx = false, .reduce = Reduce::sum});
      });
  using testing::Pair;
  EXPECT_THAT(std::vector(metrics.begin(), metrics.end()),
              ElementsAre(Pair("a/dataloader_idx_0", 0.5), Pair("a/dataloader_idx_1", 1.5),
                          Pair("b/dataloader_idx_1", 1.5), Pair("b_epoch/dataloader_idx_1", 1.5),
                          Pair("b_step/dataloader_idx_1", 3), Pair("pooled", 7)));
  EXPECT_THAT(error_of([&] { metrics.at("c"); }), Mentions("\"c\"", "pooled"));
}

TEST(Stages, SanityLeavesNothingAndOneNameServesTwo) {
  Model model;
  model.training = model.evaluation = [&](const Batch& batch, Step& step) {
    step.log("count", step.batch_size(),
             {.on_epoch = true, .on_step = false, .reduce = Reduce::sum});
    return model.loss(batch);
  };
  Trainer trainer(quiet({.max_epochs = 1, .val_check_interval = 2}));
  std::vector<double> counts;
  Spy& spy = trainer.add_callback(Spy());
  spy.train_start = [](Context& context) { EXPECT_TRUE(context.metrics().empty()); };
  spy.evaluation_epoch_end =
      spy.train_epoch_end = [&](EpochEnd& end) { counts.push_back(end.metrics()["count"]); };
  trainer.fit(model, regression_loader(5, {}), regression_loader(16, {.batch_size = 4}));
  EXPECT_THAT(counts, ElementsAre(8, 16, 16, 5));
}

TEST(Stages, ARunKeepsNoKeyOfTheOneBefore) {
  Model model;
  Trainer trainer(quiet({.max_epochs = 1}));
  const DataLoader loader = regression_loader(2, {});
  EXPECT_THAT(trainer.validate(model, loader).keys(), ElementsAre("val_loss"));
  EXPECT_THAT(trainer.fit(model, loader).metrics().keys(),
              ElementsAre("train_loss", "train_loss_epoch", "train_loss_step"));
  EXPECT_THAT(trainer.test(model, loader).keys(), ElementsAre("test_loss"));
  EXPECT_THAT(trainer.metrics().keys(), ElementsAre("test_loss"));
}

TEST(Log, ExplainsMisuse) {
  logged_in_test(counting_loader(2, {.batch_size = 2}), [](const torch::Tensor& x, Step& step) {
    EXPECT_THAT(error_of([&] { step.log("x", x); }), Mentions("\"x\"", "Double[2]", "mean()"));
    EXPECT_THAT(error_of([&] { step.log("", 1); }), Mentions("empty"));
    EXPECT_THAT(error_of([&] { step.log("x", 1, {.on_epoch = false, .on_step = false}); }),
                Mentions("both off"));
    step.log("y", 1);
    EXPECT_THAT(error_of([&] { step.log("y", 1, {.reduce = Reduce::sum}); }),
                Mentions("two kinds"));
    EXPECT_THAT(error_of([&] { step.set_loss_weight(-1); }), Mentions("negative"));
  });

  Model model;
  Trainer trainer(quiet({.max_epochs = 1}));
  Spy& spy = trainer.add_callback(Spy());
  spy.train_epoch_end = [](EpochEnd& end) {
    EXPECT_THAT(error_of([&] { end.log("x", 1, {.on_step = true}); }), Mentions("on_step"));
  };
  spy.metrics = [](MetricsReady& ready) { ready.log("late", 1); };
  EXPECT_THAT(error_of([&] { trainer.fit(model, regression_loader(1, {})); }),
              Mentions("late", "on_metrics"));
  spy.metrics = nullptr;
  trainer.fit(model, regression_loader(1, {}));
}

TEST(Throughput, CountsTrainingAloneAndBooksTimeWhereItWent) {
  const auto nap = [] { std::this_thread::sleep_for(std::chrono::milliseconds(5)); };
  Model model;
  model.training = model.evaluation = [&](const Batch& batch, Step& step) {
    step.count("tokens", torch::tensor(10 * step.batch_size()));
    nap();
    return model.loss(batch);
  };
  const auto slowly = [&](const std::vector<Tree>& samples) {
    nap();
    return default_collate(samples);
  };
  Trainer trainer(quiet({.max_epochs = 2}));
  Spy& spy = trainer.add_callback(Spy());
  spy.train_start = [](Context& context) {
    EXPECT_EQ(context.throughput().per_second("tokens"), 0);
  };
  spy.train_batch_start = [&](BatchContext&) { nap(); };
  const DataLoader loader = regression_loader(5, {.batch_size = 2, .collate = slowly});
  const auto start = std::chrono::steady_clock::now();
  const Throughput speed = trainer.fit(model, loader, loader).throughput();
  const std::chrono::duration<double> wall = std::chrono::steady_clock::now() - start;

  EXPECT_EQ(speed.batches(), 6);
  EXPECT_EQ(speed.samples(), 10);
  EXPECT_DOUBLE_EQ(speed.per_second("tokens"), 100 / speed.seconds());
  // Sleeps give bounds that hold on a machine of any speed.
  for (const Phase phase : {Phase::data, Phase::step, Phase::hooks})
    EXPECT_GE(speed.seconds(phase), 6 * 0.005);
  EXPECT_GT(speed.seconds(Phase::optimizer), 0);
  EXPECT_LE(speed.seconds(), wall.count() - (8 * 2 * 0.005));
  EXPECT_THAT(error_of([&] { speed.per_second("token"); }), Mentions("\"token\"", "tokens"));
}

}  // namespace
