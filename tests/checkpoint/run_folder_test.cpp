#include "checkpoint/saving.h"
#include "support/models.h"

namespace {

using namespace fulgur;
using namespace support;
using testing::ElementsAre;
namespace fs = std::filesystem;

TEST(RunFolder, StandsForItsBestCheckpointOrInAFitForItsLast) {
  const TempDir root;
  const DataLoader rows = regression_loader(8, {.batch_size = 4});
  struct Sized : Model {
    Sized() { save_hyperparameters({{"width", 8}}); }
  } model;
  model.evaluation = [](const Batch& /*batch*/, Step& step) {
    step.log("gap", std::abs(step.current_epoch() - 1));
    return Output();
  };
  Trainer trainer(saving_to(root, {.max_epochs = 3}));
  const auto& saver = trainer.add_callback(ModelCheckpoint({.monitor = "gap"}));
  const fs::path run = trainer.fit(model, rows, rows).run_dir();
  Model best;
  load_weights(best, saver.best_model_path());
  ASSERT_FALSE(weights_of(best).equal(weights_of(model)));

  for (const fs::path& folder : {run, run / "checkpoints/", root.path()}) {
    Model loaded;
    Model tested;
    load_weights(loaded, folder);
    Trainer(quiet()).test(tested, rows, {.ckpt_path = folder});
    EXPECT_TRUE(weights_of(loaded).equal(weights_of(best)));
    EXPECT_TRUE(weights_of(tested).equal(weights_of(best)));
    EXPECT_THAT(read_hyperparameters(folder).keys(), ElementsAre("width"));
  }
  const Messages messages;
  Sized resumed;
  EXPECT_EQ(
      Trainer(saving_to(root, {.max_epochs = 4})).fit(resumed, rows, {.ckpt_path = run}).run_dir(),
      run);
  EXPECT_THAT(messages.text(), Mentions("Resuming at step 6"));
}

TEST(RunFolder, ARootMeansItsNewestRunEvenIfThatHasNoBest) {
  const TempDir root;
  const DataLoader rows = regression_loader(8, {.batch_size = 4});
  Model older, stopped, loaded, tested;
  Trainer(saving_to(root, {.max_epochs = 2})).fit(older, rows);
  std::stop_source cancel;
  Trainer trainer(saving_to(root, {.max_epochs = 2}));
  trainer.add_callback(Spy()).train_batch_end = [&](BatchEnd& /*end*/) { cancel.request_stop(); };
  trainer.fit(stopped, rows, {.stop_token = cancel.get_token()});

  load_weights(loaded, root.path());
  Trainer(quiet()).test(tested, rows, {.ckpt_path = root.path()});
  EXPECT_TRUE(weights_of(loaded).equal(weights_of(stopped)));
  EXPECT_TRUE(weights_of(tested).equal(weights_of(stopped)));
}

}  // namespace
