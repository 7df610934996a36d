#include <set>

#include "ranks/ranks.h"
#include "support/models.h"
#include "support/support.h"

namespace {

using namespace fulgur;
using namespace support;
namespace fs = std::filesystem;

Metrics validated(int64_t samples, const std::function<void(const torch::Tensor&, Step&)>& log) {
  Model model;
  model.evaluation = [&](const Batch& batch, Step& step) {
    log(batch[0].tensor(), step);
    return Output();
  };
  return Trainer(on_ranks()).validate(model, counting_loader(samples, {.batch_size = 2}));
}

TEST(RankMetrics, AreExactWithNothingPadded) {
  for (const int64_t samples : {7, 1}) {
    const Metrics metrics = validated(samples, [](const torch::Tensor& x, Step& step) {
      step.log("mean", x.mean());
      step.log("count", step.batch_size(), {.reduce = Reduce::sum});
      step.log("max", x.max(), {.reduce = Reduce::max});
    });
    EXPECT_EQ(metrics["mean"], static_cast<double>(samples - 1) / 2);
    EXPECT_EQ(metrics["count"], samples);
    EXPECT_EQ(metrics["max"], samples - 1);
  }
}

TEST(RankMetrics, AreReducedByNameOverThoseThatHaveIt) {
  const Metrics metrics = validated(6, [](const torch::Tensor&, Step& step) {
    for (const int i : {step.rank() % 2, 1 - (step.rank() % 2)})
      step.log(i == 0 ? "a" : "b", i == 0 ? 1 : 100);
    if (step.rank() == 1) step.log("lonely", 5);
  });
  EXPECT_EQ(metrics["a"], 1);
  EXPECT_EQ(metrics["b"], 100);
  EXPECT_EQ(metrics["lonely"], 5);
}

TEST(RankMetrics, FromEpochEndHooksAreReducedToo) {
  Model model;
  model.epoch_end = [](EpochEnd& end) { end.log("module", end.rank(), {.reduce = Reduce::max}); };
  Trainer trainer(on_ranks({.max_epochs = 1}));
  trainer.add_callback(Spy()).train_epoch_end = [](EpochEnd& end) {
    EXPECT_EQ(end.metrics()["module"], ranks() - 1);
    end.log("callback", 1, {.reduce = Reduce::sum});
  };
  EXPECT_EQ(trainer.fit(model, regression_loader(4, {})).metrics()["callback"], ranks());
}

TEST(RankPredictions, AreOneProcesssOrThisRanksShare) {
  Model model;
  const DataLoader loader = regression_loader(13, {.batch_size = 2});
  const std::vector<Output> alone = Trainer(quiet()).predict(model, loader);
  const std::vector<Output> gathered = Trainer(on_ranks()).predict(model, loader);
  ASSERT_EQ(gathered.size(), alone.size());
  for (size_t i = 0; i < alone.size(); ++i)
    EXPECT_TRUE(gathered[i].tensor().equal(alone[i].tensor()));
  const std::vector<Output> share =
      Trainer(on_ranks()).predict(model, loader, {.gather_predictions = false});
  EXPECT_TRUE(share.at(1).tensor().equal(alone.at(ranks() + own_rank()).tensor()));
}

TEST(RankHooks, HaveCollectives) {
  Model model;
  model.epoch_end = [](EpochEnd& end) {
    const torch::Tensor own = torch::tensor({end.rank() + 1});
    EXPECT_EQ(end.world_size(), ranks());
    EXPECT_EQ(end.all_reduce(own).item<int>(), ranks() * (ranks() + 1) / 2);
    EXPECT_EQ(end.all_reduce(own, Reduce::mean).item<double>(), (ranks() + 1) / 2.0);
    EXPECT_EQ(end.all_reduce(own, Reduce::min).item<int>(), 1);
    EXPECT_EQ(own.item<int>(), end.rank() + 1);
    EXPECT_EQ(end.all_gather(dict({{"x", torch::ones(end.rank())}})).at(1).to_string(),
              "{x: Float[1]}");
    EXPECT_EQ(end.broadcast(end.rank(), 1).number(), 1);
    EXPECT_THAT(error_of([&] { end.all_gather(opaque(1)); }), Mentions("opaque"));
    end.barrier();
  };
  Trainer(on_ranks({.max_epochs = 1})).fit(model, regression_loader(4, {}));
}

TEST(RankRequests, ToStopAndSaveAreAgreedOnAndRankZeroAloneWrites) {
  const TempDir root;
  const Messages messages;
  TrainerOptions options = on_ranks({.default_root_dir = root.path()});
  options.enable_checkpointing = options.enable_logging = options.enable_progress_bar = true;
  Trainer trainer(options);
  trainer.add_callback(Spy()).train_batch_end = [](BatchEnd& end) {
    if (end.rank() == 1 && end.global_step() == 2)
      end.request_checkpoint(end.run_dir() / "asked.ckpt");
    if (end.rank() == 1 && end.global_step() == 3) end.request_stop();
  };
  const ModelCheckpoint& checkpoints =
      trainer.add_callback(ModelCheckpoint({.monitor = "val_loss"}));
  Model model;
  const DataLoader loader = regression_loader(50, {});
  const FitResult result = trainer.fit(model, loader, regression_loader(5, {}));

  EXPECT_EQ(result.global_step(), 3);
  EXPECT_EQ(fs::is_empty(root.path()), trainer.rank() != 0);
  EXPECT_EQ(messages.text().empty(), trainer.rank() != 0);
  EXPECT_TRUE(fs::exists(checkpoints.best_model_path()));
  EXPECT_EQ(checkpoints.best_model_score(), result.metrics()["val_loss"]);
  EXPECT_EQ(trainer.validate(model, regression_loader(5, {}), {.ckpt_path = "best"})["val_loss"],
            result.metrics()["val_loss"]);
  trainer.validate(model, loader, {.ckpt_path = result.run_dir() / "asked.ckpt"});
  EXPECT_EQ(trainer.global_step(), 2);
}

TEST(RankRequests, ACancellationOnOneRankEndsAll) {
  std::stop_source source;
  Model model;
  Trainer trainer(on_ranks({.num_sanity_val_steps = 0}));
  trainer.add_callback(Spy()).evaluation_batch_end = [&](BatchEnd& end) {
    if (end.rank() == 1) source.request_stop();
  };
  const DataLoader loader = regression_loader(12, {});
  const FitResult result = trainer.fit(model, loader, loader, {.stop_token = source.get_token()});
  EXPECT_EQ(result.stop_reason(), StopReason::cancelled);
  EXPECT_FALSE(result.metrics().contains("val_loss"));
}

TEST(RankResume, AtAnotherWorldSizeLosesNoSample) {
  const TempDir root;
  const Messages silenced;
  Model model;
  model.training = [&](const Batch& batch, Step& step) {
    // A bit for each sample, so that one missed or repeated shows.
    step.log("seen", torch::pow(2, batch[0].tensor()).sum(),
             {.on_step = false, .reduce = Reduce::sum});
    return model.first->bias.sum();
  };
  const DataLoader loader = counting_loader(40, {.batch_size = 3, .shuffle = true});
  Trainer together(on_ranks({.max_steps = 2}));
  const ModelCheckpoint& checkpoints =
      together.add_callback(ModelCheckpoint({.dirpath = root.path()}));
  together.fit(model, loader);

  Trainer alone(quiet({.max_steps = 4}));
  alone.fit(model, loader, {.ckpt_path = checkpoints.last_model_path()});
  alone.save_checkpoint(model, root.path() / "alone.ckpt");
  const FitResult result = Trainer(on_ranks({.max_epochs = 1}))
                               .fit(model, loader, {.ckpt_path = root.path() / "alone.ckpt"});
  EXPECT_EQ(result.metrics()["seen"], std::pow(2.0, 40) - 1);
}

TEST(Ranks, SampleDifferentPredictions) {
  struct Generator : Module {
    Output predict_step(const Batch& /*batch*/, Step& /*step*/) override {
      return torch::randn({1});
    }
  } generator;
  std::set<double> draws;
  for (const Output& output : Trainer(on_ranks()).predict(generator, counting_loader(6, {})))
    draws.insert(output.tensor().item<double>());
  EXPECT_EQ(draws.size(), 6);
}

TEST(Ranks, TellTheirDataWhichTheyAreAndWarnOfTwinStreams) {
  struct Shared : RegressionStream {
    Shared() : RegressionStream(6) {}
    void begin_epoch(int64_t /*epoch*/) override { position = rank() * 6 / world_size(); }
  };
  struct Data : DataModule {
    Loaders val_dataloader() override {
      EXPECT_EQ(std::pair(rank(), world_size()), std::pair(own_rank(), ranks()));
      return DataLoader(Shared());
    }
  } data;
  Model model;
  const Messages messages;
  Trainer(on_ranks()).validate(model, data);
  EXPECT_EQ(messages.warnings(), "");
  Trainer(on_ranks()).validate(model, DataLoader(RegressionStream(6)));
  if (own_rank() == 0) EXPECT_THAT(messages.warnings(), Mentions("the same first batch", "rank()"));
}

TEST(Ranks, CanReadWhatSaveCheckpointWrote) {
  const TempDir own;
  fs::path path;
  Model model;
  Trainer trainer(on_ranks({.max_steps = 1}));
  trainer.add_callback(Spy()).train_start = [&](Context& context) {
    path =
        fs::path(
            context.broadcast_state({{"folder", own.path().string()}}).get<std::string>("folder")) /
        "saved.ckpt";
  };
  trainer.fit(model, regression_loader(6, {}));
  if (trainer.rank() == 0) std::this_thread::sleep_for(std::chrono::milliseconds(100));
  trainer.save_checkpoint(model, path);
  Model loaded;
  load_weights(loaded, path);
  EXPECT_EQ(distance(weights_of(loaded), weights_of(model)), 0);
  // Neither a path that differs between ranks nor a call on rank 0 alone holds anyone up.
  trainer.save_checkpoint(model, own.path() / "own.ckpt");
  if (trainer.rank() == 0) trainer.save_checkpoint(model, own.path() / "alone.ckpt");
  // Keeps rank 0's folder until all have read.
  trainer.validate(model, regression_loader(6, {}));
}

TEST(Ranks, WriteTheirOwnPredictionsAndKeepEarlierOnes) {
  struct Echo : Module {
    Output predict_step(const Batch& batch, Step& /*step*/) override {
      return batch[0].tensor().to(torch::kByte);
    }
  } echo;
  const TempDir root;
  Trainer trainer(on_ranks({.default_root_dir = root.path()}));
  const PredictionWriter& writer = trainer.add_callback(PredictionWriter());
  const std::string file = fmt::format("predictions_rank{}.npy", own_rank());
  std::string expected = "\n";
  for (int sample = own_rank(); sample < 7; sample += ranks())
    expected += static_cast<char>(sample);

  trainer.predict(echo, counting_loader(7, {}), {.return_predictions = false});
  const fs::path first = writer.dirpath();
  trainer.predict(echo, counting_loader(3, {}), {.return_predictions = false});
  EXPECT_EQ(writer.dirpath().filename(), "predictions-v1");
  EXPECT_THAT(read_file(first / file), testing::EndsWith(expected));
  // Keeps rank 0's folder until all have read.
  Trainer(on_ranks()).predict(echo, counting_loader(3, {}));
}

}  // namespace
