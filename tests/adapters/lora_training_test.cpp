#include "adapters/adapted.h"
#include "checkpoint/saving.h"
#include "support/models.h"

namespace {

using namespace fulgur;
using namespace support;
using torch::Tensor;

DataLoader token_loader(int64_t rows, int64_t first = 0) {
  const Tensor tokens = counting_tokens(rows, first);
  return DataLoader(TensorDataset({tokens.slice(1, 0, -1), tokens.slice(1, 1)}), {.batch_size = 8});
}

struct AdaptedModel : TinyLanguageModel {
  AdaptedModel() : TinyLanguageModel(/*tied=*/true) {
    add_lora(*this, {.dropout = 0.1, .fan_in_fan_out = true, .rank = 4, .targets = {"*"}});
  }
};

TEST(LoraTraining, IsReplayedAndRaisesNoAlarm) {
  const Messages messages;
  AdaptedModel model, eager;
  const Tensor base = model.up->weight.detach().clone();
  const Batch batch = *token_loader(32).epoch(0).begin();
  const auto loss_before = model.loss(batch).item<double>();
  const Report report = verify(model, batch);
  EXPECT_TRUE(report.ok() && !report.has_warnings()) << report.to_string();
  EXPECT_EQ(report.verdict(Check::parameters_train), Verdict::passed);

  Trainer trainer(quiet({.max_steps = 40}));
  seed_everything(1);
  trainer.fit(model, token_loader(32), token_loader(8, 32));
  seed_everything(1);
  Trainer(quiet({.max_steps = 40, .replay = false}))
      .fit(eager, token_loader(32), token_loader(8, 32));
  EXPECT_GE(trainer.replay_report().replayed_steps, 38) << trainer.replay_report().to_string();
  EXPECT_EQ(distance(weights_of(model), weights_of(eager)), 0);
  EXPECT_LT(model.loss(batch).item<double>(), loss_before / 2);
  EXPECT_TRUE(model.up->weight.equal(base));
  EXPECT_EQ(messages.warnings(), "");
}

TEST(LoraTraining, ResumesExactlyInMixedPrecisionWithAnAverage) {
  const TempDir folder;
  const auto fit = [&](int64_t steps, const std::filesystem::path& from = {}) {
    AdaptedModel model;
    seed_everything(1);
    Trainer trainer(quiet({.max_steps = steps, .precision = Precision::bf16_mixed}));
    trainer.add_callback(WeightAveraging({.decay = 0.5}));
    trainer.add_callback(LambdaCallback({.on_train_batch_end = [&](BatchEnd& end) {
      if (end.global_step() == 2) end.request_checkpoint(folder.path() / "two.ckpt");
    }}));
    from.empty() ? trainer.fit(model, token_loader(32))
                 : trainer.fit(model, token_loader(32), {.ckpt_path = from});
    EXPECT_GT(parameter(model, "up.lora_B.weight").norm().item<double>(), 0);
    EXPECT_TRUE(model.up->weight.equal(TinyLanguageModel().up->weight));
    return weights_of(model);
  };
  const Tensor whole = fit(4);
  EXPECT_EQ(distance(fit(4, folder.path() / "two.ckpt"), whole), 0);
}

/// LibTorch's own layer, in the place of the model's attention.
struct AdaptedEncoder : TinyLanguageModel {
  explicit AdaptedEncoder(bool recomputing) : recomputes(recomputing) {
    add_lora(*this, {.dropout = 0.1, .rank = 2, .targets = {"layer", "head"}});
  }

  Output training_step(const Batch& batch, Step& /*step*/) override {
    const auto [tokens, next] = batch.tensors<2>();
    const Tensor x = embedding(tokens).transpose(0, 1);
    const auto encode = [this](const Tensor& in) {
      return layer(in, torch::full({in.size(0), in.size(0)}, -INFINITY).triu(1));
    };
    const Tensor states = (recomputes ? checkpoint_activations(encode, x) : encode(x));
    return torch::cross_entropy_loss(
        torch::linear(states.transpose(0, 1), head_weight).flatten(0, 1), next.flatten());
  }

  bool recomputes;
  torch::nn::TransformerEncoderLayer layer = register_module(
      "layer", torch::nn::TransformerEncoderLayer(
                   torch::nn::TransformerEncoderLayerOptions(8, 2).dim_feedforward(12)));
};

TEST(LoraTraining, RecomputesAndResumesExactlyFromItsAdaptersWithTheChecksOn) {
  const Messages messages;
  const auto fit = [](const TempDir& root, bool recomputes, int64_t steps) {
    AdaptedEncoder model(recomputes);
    seed_everything(1);
    TrainerOptions options = saving_to(root, {.max_steps = steps, .save_trainable_only = true});
    options.verify = Verify::warn;
    Trainer(options).fit(model, token_loader(32), {.ckpt_path = "last"});
    return weights_of(model);
  };
  const TempDir root;
  fit(root, true, 3);
  EXPECT_EQ(distance(fit(root, true, 7), fit(TempDir(), false, 7)), 0);
  EXPECT_EQ(messages.warnings(), "");
}

TEST(LoraTraining, ACheckpointOfTheMergedModelHasTheMergedWeights) {
  const TempDir root;
  const TrainerOptions options = saving_to(root, {.max_steps = 2, .save_trainable_only = true});
  Model model;
  add_lora(model, {.targets = {"first"}});
  Trainer trainer(options);
  trainer.fit(model, regression_loader(8, {.batch_size = 4}));
  merge_lora(model);
  trainer.save_checkpoint(model, root.path() / "fitted.ckpt");
  Trainer(options).save_checkpoint(model, root.path() / "unfitted.ckpt");
  const Messages messages;
  save_weights(model, root.path() / "weights.safetensors", {.trainable_only = true});
  EXPECT_THAT(messages.warnings(), Mentions("no parameter is trainable", "all weights"));

  for (const char* name : {"fitted.ckpt", "unfitted.ckpt", "weights.safetensors"}) {
    Model loaded;
    EXPECT_FALSE(weights_of(loaded).equal(weights_of(model)));
    load_weights(loaded, root.path() / name);
    EXPECT_TRUE(weights_of(loaded).equal(weights_of(model))) << name;
  }
  EXPECT_THAT(read_file(root.path() / "fitted.ckpt"),
              testing::Not(Mentions(R"("second.weight":{"dtype")")));
}

}  // namespace
