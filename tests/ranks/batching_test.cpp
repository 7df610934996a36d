#include "fulgur/data/combine.h"
#include "ranks/ranks.h"
#include "support/models.h"

namespace {

using namespace fulgur;
using namespace support;

/// 7, 7 and 11 batches of unequal sizes, so that the last round leaves a rank out.
std::vector<DataLoader> uneven_loaders() {
  const DataLoader tokens = regression_loader(
      13, {.batch_sampler = std::make_shared<TokenBatchSampler>(TokenBatchSampler(
               {1, 1, 1, 1, 2, 2, 2, 2, 2, 2, 3, 3, 4}, {.max_tokens = 4, .shuffle = true})),
           .num_workers = 1});
  const DataLoader plain = regression_loader(10, {.batch_size = 3, .shuffle = true});
  return {tokens, zip_loaders({tokens, plain}, {.cycle = true}),
          mix_loaders({plain, tokens}, {.weights = {3, 1}})};
}

TEST(Ranks, ShareOutWholeBatchesAndTrainAsOneProcessThatAccumulates) {
  for (const DataLoader& loader : uneven_loaders()) {
    for (const int64_t accumulate : {1, 2}) {
      const auto train = [&](TrainerOptions options) {
        seed_everything(1);
        Model model;
        model.training = [&](const Batch& batch, Step& step) {
          const bool zipped = batch[0].kind() == Tree::Kind::list;
          const auto loss =
              zipped ? model.loss(batch[0]) + model.loss(batch[1]) : model.loss(batch);
          step.log("loss", loss, {.on_epoch = true});
          return loss;
        };
        options.max_epochs = 2;
        const FitResult result = Trainer(options).fit(model, loader);
        return std::tuple(weights_of(model), result.global_step(), result.metrics()["loss_epoch"]);
      };
      const auto [weights, steps, loss] = train(on_ranks({.accumulate_grad_batches = accumulate}));
      const auto [expected_weights, expected_steps, expected_loss] =
          train(quiet({.accumulate_grad_batches = accumulate * ranks()}));
      EXPECT_LT(distance(weights, expected_weights), 2e-5);
      EXPECT_EQ(steps, expected_steps);
      EXPECT_NEAR(loss, expected_loss, 2e-5);
    }
  }
}

TEST(Ranks, EvaluateEachSampleOfUnevenBatchesOnce) {
  const std::vector<DataLoader> loaders = uneven_loaders();
  for (const auto& [loader, samples] : {std::pair(loaders[0], 13), std::pair(loaders[2], 23)}) {
    seed_everything(1);
    Model model;
    model.evaluation = [&](const Batch& batch, Step& step) {
      step.log("samples", batch[0].tensor().size(0), {.reduce = Reduce::sum});
      step.log("loss", model.loss(batch));
      return Output();
    };
    const Metrics metrics = Trainer(on_ranks()).validate(model, loader);
    EXPECT_EQ(metrics["samples"], samples);
    EXPECT_NEAR(metrics["loss"], Trainer(quiet()).validate(model, loader)["loss"], 1e-6);
    const auto joined = [&](const TrainerOptions& options) {
      return torch::cat(list(Trainer(options).predict(model, loader)).leaves());
    };
    EXPECT_LT(distance(joined(on_ranks()), joined(quiet())), 1e-6);
  }
}

TEST(Ranks, ResumeAMixFromOnlyTheTrainableWeights) {
  const TempDir own;
  std::string root = own.path().string();
  const auto train = [&](int64_t steps, const char* from) {
    seed_everything(1);
    Model model;
    model.first->weight.requires_grad_(false);
    Trainer trainer(on_ranks({.max_steps = steps, .save_trainable_only = true}));
    trainer.add_callback(WeightAveraging({.decay = 0.5}));
    trainer.add_callback(Spy()).train_start = [&](Context& context) {
      root = context.broadcast_state({{"root", root}}).get<std::string>("root");
    };
    trainer.fit(model, uneven_loaders()[2], {.ckpt_path = *from ? root + from : ""});
    if (steps == 2) trainer.save_checkpoint(model, root + "/part.ckpt");
    return weights_of(model);
  };
  train(2, "");
  EXPECT_THAT(read_file(root + "/part.ckpt"), Mentions(R"("fulgur_format":"2")"));
  const torch::Tensor resumed = train(9, "/part.ckpt");
  EXPECT_TRUE(resumed.equal(train(9, "")));
}

}  // namespace
