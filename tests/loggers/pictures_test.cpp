#include <cmath>

#include "support/models.h"
#include "support/support.h"

namespace {

using namespace fulgur;
using namespace support;
using testing::HasSubstr;
using testing::Not;

TEST(Curves, CoverAResumedRunAndKeepNamesText) {
  const TempDir root;
  const Messages messages;
  Model model;
  model.training = [&](const Batch& batch, Step& step) {
    step.log("=1+<script>&\xff",
             step.global_step() == 1 ? NAN : static_cast<double>(step.global_step()));
    return model.loss(batch);
  };
  std::filesystem::path folder;
  for (const int64_t steps : {2, 4}) {
    folder = Trainer({.default_root_dir = root.path(), .log_every_n_steps = 1, .max_steps = steps})
                 .fit(model, regression_loader(4, {}), {.ckpt_path = "last"})
                 .run_dir();
  }
  EXPECT_EQ(read_file(folder / "metrics.csv"),
            "epoch,step,'=1+<script>&\xff\n0,0,0\n0,1,nan\n0,2,2\n0,3,3\n");
  const std::string svg = read_file(folder / "curves.svg");
  EXPECT_THAT(svg, Mentions(">=1+&#60;script&#62;&#38;&#65533;<", "(1 not finite)",
                            "points='75.7,209.3 270.8,98.2 368.3,42.7 '"));
}

TEST(TensorBoardLogger, WritesBesideOtherLoggersAndIgnoresTrials) {
  const TempDir root;
  const Messages messages;
  Trainer trainer({.default_root_dir = root.path(), .log_every_n_steps = 1, .max_epochs = 1});
  auto& board = trainer.add_logger(TensorBoardLogger());
  Model model;
  model.evaluation = [&](const Batch&, Step& step) {
    board.log_text(step, "note", step.sanity_checking() ? "in a trial" : "for real");
    EXPECT_THAT(error_of([&] { board.log_image(step, "x", torch::zeros({8, 8, 3})); }),
                Mentions("permute"));
    return Output();
  };
  model.training = [&, train = model.training](const Batch& batch, Step& step) {
    if (step.verifying()) board.log_text(step, "note", "in a trial");
    return train(batch, step);
  };
  const auto folder =
      trainer.fit(model, regression_loader(4, {.batch_size = 2}), regression_loader(1, {}))
          .run_dir();
  std::string events;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    if (entry.path().filename().string().starts_with("events.out.tfevents."))
      events += read_file(entry);
  }
  EXPECT_THAT(events, Mentions("brain.Event:2", "train_loss_step", "for real"));
  EXPECT_THAT(events, Not(HasSubstr("in a trial")));
  EXPECT_THAT(read_file(folder / "metrics.csv"), HasSubstr("train_loss_step"));
}

}  // namespace
