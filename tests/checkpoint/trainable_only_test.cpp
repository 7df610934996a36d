#include "checkpoint/saving.h"
#include "support/models.h"

namespace {

using namespace fulgur;
using namespace support;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
namespace fs = std::filesystem;

/// A frozen table of 256 kB under two names, a constant buffer, and batch normalization.
struct Tuned : Model {
  Tuned() {
    register_parameter("tied", table, /*requires_grad=*/false);
    register_buffer("mask", torch::zeros(3) * -1);
    configure = [this](Optimizers& optimizers) {
      optimizers.add<torch::optim::Adam>(parameters(), 0.01);
    };
    training = [this](const Batch& batch, Step& /*step*/) {
      const torch::Tensor x = norm(batch[0].tensor()) + table[1].slice(0, 0, 4);
      return loss(list({x, batch[1]}));
    };
  }
  torch::Tensor table = register_parameter(
      "table", torch::arange(65'536.0).view({256, 256}) / 65'536, /*requires_grad=*/false);
  torch::nn::BatchNorm1d norm = register_module("norm", torch::nn::BatchNorm1d(4));
};

constexpr uintmax_t small_file = 40'000;

class TrainableOnly : public testing::Test {
 protected:
  Trainer trainer_for(TrainerOptions options) const {
    options = saving_to(root, options);
    options.save_trainable_only = true;
    options.verify = Verify::warn;
    return Trainer(options);
  }
  fs::path last() const { return root.path() / "fulgur_logs/version_0/checkpoints/last.ckpt"; }

  TempDir root;
  DataLoader rows = regression_loader(12, {.batch_size = 4, .shuffle = true});
};

TEST_F(TrainableOnly, EveryKindOfSaveIsSmallAndLoadsOntoTheBase) {
  Tuned model;
  Trainer trainer = trainer_for({.max_epochs = 2});
  trainer.add_callback(ModelCheckpoint({.save_weights_only = true}));
  trainer.add_callback(WeightAveraging({.decay = 0.5}));
  trainer.add_callback(Spy()).train_epoch_end = [&](EpochEnd& end) {
    end.request_checkpoint(root.path() / "hook.ckpt");
  };
  trainer.fit(model, rows, rows);
  trainer.save_checkpoint(model, root.path() / "after.ckpt");
  trainer_for({}).save_checkpoint(model, root.path() / "unfitted.ckpt");
  save_weights(model, root.path() / "adapter.safetensors", {.trainable_only = true});

  int files = 0;
  for (const auto& entry : fs::recursive_directory_iterator(root.path())) {
    const bool is_checkpoint = entry.path().extension() == ".ckpt";
    if (!is_checkpoint && entry.path().extension() != ".safetensors") continue;
    ++files;
    EXPECT_LT(entry.file_size(), small_file) << entry.path();
    Tuned loaded;
    EXPECT_TRUE(load_weights(loaded, entry.path(), {.key = is_checkpoint ? "average" : ""}).ok());
    EXPECT_TRUE(weights_of(loaded).equal(weights_of(model))) << entry.path();
    // The model holds its average now, in which the mask's zeros have lost their sign.
    EXPECT_TRUE(load_weights(model, entry.path(), {.key = is_checkpoint ? "average" : ""}).ok());
  }
  EXPECT_EQ(files, 6);
}

TEST_F(TrainableOnly, OtherBaseWeightsAreRefusedAndLeftAlone) {
  Tuned model;
  trainer_for({.max_steps = 2}).fit(model, rows);
  const fs::path adapter = root.path() / "adapter.safetensors";
  save_weights(model, adapter, {.trainable_only = true});

  Tuned other;
  other.table[200][7] += 1e-3;
  const torch::Tensor before = weights_of(other);
  const auto says_so = Mentions("other base weights", "differ: table, tied");
  EXPECT_THAT(error_of([&] { load_weights(other, last()); }), says_so);
  EXPECT_THAT(error_of([&] { load_weights(other, adapter, {.strict = false}); }), says_so);
  EXPECT_THAT(error_of([&] { trainer_for({}).fit(other, rows, {.ckpt_path = "last"}); }), says_so);
  EXPECT_THAT(error_of([&] { Trainer(quiet()).test(other, rows, {.ckpt_path = last()}); }),
              says_so);
  EXPECT_TRUE(weights_of(other).equal(before));

  load_weights(other, last(), {.check_base = false});
  EXPECT_TRUE(other.first->weight.equal(model.first->weight));

  // Neither another name nor a wider type makes it another base.
  torch::nn::Module wrapper;
  const auto inner = wrapper.register_module("net", std::make_shared<Tuned>());
  inner->to(torch::kDouble);
  load_weights(wrapper, last(), {.prefixes = {{"", "net"}}});
  EXPECT_TRUE(weights_of(*inner).equal(weights_of(model)));
}

TEST_F(TrainableOnly, ResumesExactlyWhileLayersFreezeAndThaw) {
  const auto train = [&](const TempDir& folder, int64_t stop_after) {
    seed_everything(1);
    Tuned model;
    Trainer trainer(saving_to(folder, {.max_epochs = 3, .save_trainable_only = true}));
    trainer.add_callback(Freeze({.modules = {"first"}, .until = 2}));
    trainer.add_callback(Freeze({.from = 1, .modules = {"second"}}));
    trainer.add_callback(WeightAveraging({.decay = 0.75}));
    std::stop_source cancel;
    Spy& spy = trainer.add_callback(Spy());
    spy.train_batch_end = [&](BatchEnd& end) {
      if (end.global_step() == stop_after) cancel.request_stop();
    };
    trainer.fit(model, rows, rows, {.ckpt_path = "last", .stop_token = cancel.get_token()});
    return weights_of(model);
  };
  const Messages messages;
  const torch::Tensor expected = train(TempDir(), -1);
  for (const int64_t stop : {2, 4, 6, 7}) {
    train(root, stop);
    const std::string file = read_file(last());
    EXPECT_LT(file.size(), small_file);
    EXPECT_THAT(file, HasSubstr(R"("second.weight":{"dtype")"));
    EXPECT_EQ(file.find(R"("first.weight":{"dtype")") != std::string::npos, stop > 6) << stop;
  }
  EXPECT_TRUE(train(root, -1).equal(expected));
  EXPECT_EQ(messages.warnings(), "");
}

TEST_F(TrainableOnly, TheTrainerGoesBackToAFileFromBeforeItsBaseTrained) {
  Tuned model;
  Trainer trainer = trainer_for({.max_epochs = 2});
  trainer.add_callback(Freeze({.modules = {"first", "norm"}, .until = 1}));
  trainer.add_callback(ModelCheckpoint({.save_top_k = -1}));
  trainer.fit(model, rows);
  const torch::Tensor trained = weights_of(model);
  const fs::path early = last().parent_path() / "epoch=0-step=3.ckpt";
  EXPECT_THAT(error_of([&] { load_weights(model, early); }), Mentions("first.weight"));

  Tuned fresh;
  load_weights(fresh, early);
  trainer.test(model, rows, {.ckpt_path = early});
  EXPECT_TRUE(weights_of(model).equal(weights_of(fresh)));
  trainer.test(model, rows, {.ckpt_path = "last"});
  EXPECT_TRUE(weights_of(model).equal(trained));
}

TEST_F(TrainableOnly, AFrozenWeightThatAHookChangesIsSaved) {
  for (const bool one_value : {false, true}) {
    const Messages messages;
    const TempDir folder;
    Tuned model;
    Trainer trainer(saving_to(folder, {.max_epochs = 3, .save_trainable_only = true}));
    const auto& saver = trainer.add_callback(ModelCheckpoint({.save_top_k = -1}));
    // Neither write moves the version counter.
    trainer.add_callback(Spy()).train_batch_end = [&](BatchEnd& end) {
      if (end.global_step() == 4) (one_value ? model.table.data()[0][1] : model.table.data()) += 1;
    };
    trainer.fit(model, rows);
    Tuned loaded;
    const fs::path file = saver.last_model_path();
    load_weights(loaded, one_value ? file : file.parent_path() / "epoch=1-step=6.ckpt");
    EXPECT_TRUE(loaded.table.equal(model.table));
    EXPECT_EQ(messages.warnings().find("table, tied") != std::string::npos, one_value);
  }
}

TEST_F(TrainableOnly, SaveCheckpointHasWhatChangedAfterTheFit) {
  Tuned model;
  Trainer trainer = trainer_for({.max_steps = 2});
  trainer.fit(model, rows);
  model.table.data()[0][1] += 1;
  trainer.save_checkpoint(model, root.path() / "after.ckpt");
  Tuned loaded;
  load_weights(loaded, root.path() / "after.ckpt");
  EXPECT_TRUE(weights_of(loaded).equal(weights_of(model)));
}

TEST_F(TrainableOnly, WithoutFrozenWeightsFilesStayInFormat1) {
  Model model;
  trainer_for({.max_steps = 1}).fit(model, rows);
  EXPECT_THAT(read_file(last()), HasSubstr(R"("fulgur_format":"1")"));

  const Messages messages;
  const fs::path path = root.path() / "adapter.safetensors";
  save_weights(model, path, {.trainable_only = true});
  EXPECT_THAT(messages.warnings(), Mentions("no parameter is frozen", ".frozen"));
  save_weights(model, path, {.frozen = {"first"}, .trainable_only = true});
  EXPECT_THAT(read_file(path), Not(HasSubstr(R"("first.weight":{)")));
  EXPECT_THAT(
      error_of([&] { save_weights(model, path, {.frozen = {"x"}, .trainable_only = true}); }),
      Mentions("\"x\"", "matches no"));
  EXPECT_THAT(
      error_of([&] { save_weights(Tuned(), root.path() / "a.pt", {.trainable_only = true}); }),
      Mentions(".safetensors"));
}

TEST_F(TrainableOnly, CanBeSwitchedOnForAResume) {
  const auto train = [&](int64_t steps, bool trainable_only) {
    Tuned model;
    Trainer trainer(saving_to(root, {.max_steps = steps, .save_trainable_only = trainable_only}));
    trainer.add_callback(Freeze({.from = 1, .modules = {"first"}}));
    trainer.fit(model, rows, {.ckpt_path = "last"});
    return weights_of(model);
  };
  train(4, false);
  EXPECT_THAT(read_file(last()), HasSubstr(R"("fulgur_format":"1")"));
  const torch::Tensor trained = train(5, true);
  EXPECT_LT(fs::file_size(last()), small_file);
  Tuned loaded;
  load_weights(loaded, last());
  EXPECT_TRUE(weights_of(loaded).equal(trained));
}

// Written by the program in this test with max_steps = 4, and by save_weights. Never write it
// again.
TEST(Format2, TheFrozenFilesLoadAndResume) {
  const auto base_model = [] {
    auto model = std::make_unique<Model>();
    load_weights(*model, "format2/base.safetensors");
    for (const torch::Tensor& parameter : model->first->parameters())
      parameter.requires_grad_(false);
    model->configure = [net = model.get()](Optimizers& optimizers) {
      optimizers.add<torch::optim::Adam>(net->parameters(), 0.01);
    };
    return model;
  };
  const auto train = [&](const fs::path& from) {
    seed_everything(1);
    const auto model = base_model();
    Trainer trainer(quiet({.max_steps = 8, .save_trainable_only = true}));
    trainer.add_callback(WeightAveraging({.decay = 0.5}));
    trainer.fit(*model, regression_loader(12, {.batch_size = 4, .shuffle = true}),
                {.ckpt_path = from});
    return weights_of(*model);
  };
  const Messages messages;
  const torch::Tensor resumed = train("format2/last.ckpt");
  EXPECT_THAT(messages.text(), Mentions("Resuming at step 4"));
  EXPECT_LT(distance(resumed, train("")), 1e-4);

  const auto from_checkpoint = base_model();
  const auto from_export = base_model();
  load_weights(*from_checkpoint, "format2/last.ckpt", {.key = "average"});
  load_weights(*from_export, "format2/adapter.safetensors");
  EXPECT_TRUE(weights_of(*from_export).equal(weights_of(*from_checkpoint)));
  EXPECT_FALSE(weights_of(*from_export).equal(weights_of(*base_model())));
}

}  // namespace
