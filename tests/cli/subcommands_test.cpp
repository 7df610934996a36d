#include <csignal>

#include "cli/program/line.h"
#include "cli/shell.h"
#include "support/models.h"

namespace {

namespace fs = std::filesystem;
using support::Mentions;
using support::read_file;
using testing::HasSubstr;
using testing::Not;
using Subcommands = Shell;

TEST_F(Subcommands, FitReportsTheEndAndTheBestCheckpoint) {
  EXPECT_THAT(line("fit --data slope --max_epochs 4").out,
              Mentions("Reached max_epochs after 4 epochs and 16 steps", "best checkpoint",
                       "Best by val_gap: fulgur_logs/version_0/checkpoints/epoch=1-step=8.ckpt"));
  const support::Ended ended = line("fit --data slope --max_epochs 4 --json");
  const auto metrics = json_from(ended);
  EXPECT_EQ(metrics["val_gap"], 2);
  EXPECT_EQ(metrics["best/val_gap"], 0);
  EXPECT_THAT(ended.err, Mentions("restoring \"\"", "version_1/checkpoints/epoch=1-step=8.ckpt"));
  EXPECT_EQ(json_from(line("validate --json"))["val_loss"], metrics["best/val_loss"]);
  EXPECT_EQ(json_from(line("validate --json --ckpt_path last"))["val_loss"], metrics["val_loss"]);
}

TEST_F(Subcommands, EvaluateWithTheSeedAndFlagsOfTheFit) {
  const auto fitted = json_from(line("fit --json --data slope --seed 9 --width 7 --precision 64"));
  const auto tested = json_from(line("test --json --ckpt_path fulgur_logs/version_0"));
  EXPECT_EQ(tested["test_loss"], fitted["best/val_loss"]);
  EXPECT_TRUE(tested.at("undefined").is_null());
  EXPECT_NE(json_from(line("test --json --seed 1"))["test_loss"], tested["test_loss"]);
  EXPECT_THAT(complaint(line("predict")), HasSubstr("predict needs --data"));
  EXPECT_EQ(line("predict --json --data slope --output sizes").out, "{}\n");
  EXPECT_EQ(read_file("sizes"), "4\n4\n4\n4\n");

  fs::copy_file(run(0) / "checkpoints/last.ckpt", "alone.ckpt");
  EXPECT_EQ(json_from(line("test --json --ckpt_path alone.ckpt --data slope --width 7 "
                           "--precision 64"))["test_loss"],
            fitted["val_loss"]);
}

TEST_F(Subcommands, NeverUseUntrainedWeightsUnasked) {
  EXPECT_THAT(complaint(line("test --json --data slope"), 1), HasSubstr("run fit first"));
  EXPECT_THAT(complaint(line("test --json --data slope --ckpt_path a.ckpt"), 1),
              HasSubstr("a.ckpt"));
  EXPECT_EQ(line("test --data slope --ckpt_path none").exit_code, 0);
}

TEST_F(Subcommands, TakeTheBestOfThisProgramsNewestRunThatHasOne) {
  line("fit --data slope");
  line("fit --data slope --max_epochs 0");
  call(line_main, {"fit", "--data", "slope"}, "another");
  EXPECT_THAT(line("validate").err, HasSubstr("version_0/checkpoints/epoch=1-step=8.ckpt"));
}

TEST_F(Subcommands, FindCheckpointsInADirpath) {
  struct Data : fulgur::DataModule {
    fulgur::DataLoader train_dataloader() override { return support::regression_loader(2, {}); }
    fulgur::Loaders val_dataloader() override { return train_dataloader(); }
  };
  const auto main = [](int argc, const char* const* argv) {
    return fulgur::run_cli(
        argc, argv, {.trainer = {.max_epochs = 1}}, [](fulgur::Command& command) {
          support::Model model;
          Data data;
          command.trainer().add_callback(fulgur::ModelCheckpoint({.dirpath = "kept"}));
          command.run(model, data);
        });
  };
  EXPECT_THAT(complaint(call(main, {"validate"}), 1), HasSubstr("run fit first"));
  const auto fitted = json_from(call(main, {"fit", "--json"}));
  EXPECT_EQ(json_from(call(main, {"validate", "--json"}))["val_loss"], fitted["val_loss"]);
}

TEST_F(Subcommands, FailWithOneLine) {
  const std::string err = complaint(line("fit --json --data slope --mishap shapes"), 1);
  EXPECT_THAT(err, testing::EndsWith(
                       "line: error: mat1 and mat2 shapes cannot be multiplied (2x3 and 2x3)\n"));
  EXPECT_THAT(err, Not(HasSubstr("frame #")));
}

TEST_F(Subcommands, FailWithoutABacktraceOnAnotherRankToo) {
  const std::string err =
      complaint(line_process("fit --json --data slope --mishap shapes --devices 2"), 1);
  EXPECT_THAT(err, Mentions("line: error: ", "rank 1", "cannot be multiplied"));
  EXPECT_THAT(err, Not(HasSubstr("frame #")));
}

TEST_F(Subcommands, LeaveNothingBehindAfterAFastDevRun) {
  EXPECT_THAT(line("fit --data slope --fast_dev_run").out, HasSubstr("Passed fast_dev_run"));
  EXPECT_FALSE(fs::exists("fulgur_logs"));
}

TEST_F(Subcommands, PassASignalOnAndResumeExactly) {
  const support::Ended ended = line_process("fit --json --data slope --seed 3 --mishap signal");
  EXPECT_EQ(ended.signal, SIGTERM);
  EXPECT_EQ(ended.out, "");
  line("fit --ckpt_path last");
  line("fit --data slope --seed 3");
  EXPECT_EQ(weights(0), weights(1));
  EXPECT_THAT(read_file(run(0) / "config.yaml"), Not(HasSubstr("Resumed")));
}

TEST_F(Subcommands, SpeakWithOneVoiceOnTwoDevices) {
  const auto fitted = json_from(line_process("fit --json --data slope --seed 4 --devices 2"));
  // Each rank has drawn its own copy of the points, from the seed.
  EXPECT_NEAR(json_from(line("validate --json"))["val_loss"], fitted["best/val_loss"], 1e-6);
  EXPECT_EQ(line_process("predict --json --data slope --devices 2 --output sizes").out, "{}\n");
  EXPECT_EQ(read_file("sizes"), "4\n4\n4\n4\n");
}

}  // namespace
