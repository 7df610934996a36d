#include <poll.h>
#include <pty.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/shell.h"
#include "support/models.h"

namespace {

namespace fs = std::filesystem;
using support::Mentions;
using support::read_file;
using support::write_file;
using testing::Not;
using Watch = Shell;

nlohmann::json status_in(const fs::path& run) {
  return nlohmann::json::parse(read_file(run / "status.json"));
}

/// `fulgur watch` on a terminal of its own.
class Dashboard {
 public:
  Dashboard(uint16_t columns, uint16_t rows) {
    const winsize size{.ws_row = rows, .ws_col = columns, .ws_xpixel = 0, .ws_ypixel = 0};
    const fs::path tool = fs::read_symlink("/proc/self/exe").parent_path() / "../fulgur";
    process_ = forkpty(&terminal_, nullptr, nullptr, &size);
    if (process_ != 0) return;
    execl(tool.c_str(), "fulgur", "watch", nullptr);
    _exit(127);
  }
  Dashboard(const Dashboard&) = delete;
  Dashboard& operator=(const Dashboard&) = delete;
  ~Dashboard() {
    close(terminal_);
    if (process_ > 0) waitpid(process_, nullptr, 0);
  }

  /// Whether that text is drawn from now on, before the program ends or falls silent.
  bool comes_to_show(const std::string& text) const {
    std::string drawn;
    std::array<char, 4096> bytes{};
    for (pollfd ready{terminal_, POLLIN, 0}; drawn.find(text) == std::string::npos;) {
      if (poll(&ready, 1, 60'000) != 1 || drawn.size() > 1'000'000) return false;
      const ssize_t count = read(terminal_, bytes.data(), bytes.size());
      if (count <= 0) return false;
      drawn.append(bytes.data(), count);
    }
    return true;
  }
  void press(std::string_view keys) const {
    ASSERT_EQ(write(terminal_, keys.data(), keys.size()), std::ssize(keys));
  }
  int exit_status() {
    comes_to_show("what it never shows");
    int status = -1;
    waitpid(std::exchange(process_, -1), &status, 0);
    return status;
  }

 private:
  int terminal_ = -1;
  pid_t process_;
};

TEST_F(Watch, FollowsRunsThatStartLaterAndServesItsKeys) {
  Dashboard dashboard(100, 24);
  ASSERT_TRUE(dashboard.comes_to_show("Waiting for a run"));
  line("fit --data slope --lr 0.01");
  ASSERT_TRUE(dashboard.comes_to_show("stopped by max_epochs"));
  dashboard.press("l");
  EXPECT_TRUE(dashboard.comes_to_show("loss by step, log scale"));
  dashboard.press("s");
  EXPECT_TRUE(dashboard.comes_to_show("smoothing 0.9"));
  dashboard.press("\033[C");
  EXPECT_TRUE(dashboard.comes_to_show("gap by step"));
  line("fit --data slope --lr 0.02");
  EXPECT_TRUE(dashboard.comes_to_show("run 2/2"));
  dashboard.press("\033[A");
  EXPECT_TRUE(dashboard.comes_to_show("run 1/2"));
  dashboard.press("q");
  EXPECT_EQ(dashboard.exit_status(), 0);
}

TEST_F(Watch, FitsATinyWindow) {
  line("fit --data slope");
  for (const auto& [columns, rows] : {std::pair<uint16_t, uint16_t>{3, 2}, {14, 9}}) {
    Dashboard dashboard(columns, rows);
    ASSERT_TRUE(dashboard.comes_to_show(" q"));
    dashboard.press("lq");
    EXPECT_EQ(dashboard.exit_status(), 0);
  }
}

TEST_F(Watch, KeepsARunsNameInANarrowWindow) {
  line("fit --data slope --run_name search/first");
  Dashboard dashboard(30, 12);
  ASSERT_TRUE(dashboard.comes_to_show(" first/vers"));
  dashboard.press("q");
  EXPECT_EQ(dashboard.exit_status(), 0);
}

TEST_F(Watch, TakesARunAfterAFlagWithoutAValue) {
  fs::create_directory("run");
  write_file("run/metrics.csv", "step,loss\n0,1\n1,100\n");
  EXPECT_THAT(tool("watch --once run").out, Mentions("loss by step ─"));
  EXPECT_THAT(tool("watch --log run").out, Mentions("loss by step, log scale"));
  EXPECT_THAT(complaint(tool("watch --log=maybe run")), Mentions("--log: needs true or false"));
}

TEST_F(Watch, LabelsRunsByOuterHyperparametersFirstAndMarksWhatItCuts) {
  for (int version = 0; version < 2; ++version) {
    fs::create_directories(run(version));
    write_file(run(version) / "metrics.csv", "step,loss\n0,1\n1,2\n");
    write_file(run(version) / "hparams.yaml",
               fmt::format("encoder: {{a: {0}, b: {0}, c: {0}, d: {0}}}\nlr: 0.0{0}\n"
                           "note: {0}bcdefghijklmnopqrstuvwxyz\nwidth: 12{0}\n",
                           version + 1));
  }
  EXPECT_THAT(tool("plot").out, Mentions("version_1 (lr=0.02, note=2bcdefghijklmnopqrstuvwx..., "
                                         "width=122, encoder/a=2, ...)\n"));
  Dashboard dashboard(34, 12);
  ASSERT_TRUE(dashboard.comes_to_show("version_1 (lr=0.…"));
  dashboard.press("q");
  EXPECT_EQ(dashboard.exit_status(), 0);
}

TEST_F(Watch, ShowsAFitFromItsFolderAlone) {
  const support::Messages messages;
  support::Model model;
  model.training = [&](const fulgur::Batch& batch, fulgur::Step& step) {
    step.log("train_loss", 2.5);
    auto [x, y] = batch.tensors<2>();
    return torch::mse_loss(model.forward(x + x.roll(1, 0)), y);
  };
  fulgur::Trainer trainer({.enable_progress_bar = false, .log_every_n_steps = 1, .max_epochs = 4});
  trainer.add_callback(fulgur::ModelCheckpoint({.monitor = "val_loss"}));
  std::string during;
  support::Spy& spy = trainer.add_callback(support::Spy());
  spy.train_batch_start = [&](fulgur::BatchContext& batch) {
    // The file is written once a second.
    if (batch.global_step() == 5) std::this_thread::sleep_for(std::chrono::milliseconds(1100));
    if (batch.global_step() != 6) return;
    EXPECT_EQ(status_in(run(0))["share_done"], 0.375);
    EXPECT_GT(status_in(run(0))["seconds_left"], 1);
    during = tool("watch").out;
  };
  trainer.fit(model, support::regression_loader(32, {.batch_size = 8}),
              support::regression_loader(4, {.batch_size = 4}));
  EXPECT_THAT(during,
              Mentions("version_0  running", "37%", "epoch 2/4", "step 6", " left", "samples/s",
                       "best val_loss", "checkpoints/epoch=0-step=4.ckpt", "FAILED batch_mixing",
                       "loss by step", "─ train_loss 2.500", "● val_loss"));
  EXPECT_THAT(during, Not(Mentions("\033")));
  EXPECT_THAT(tool("watch").out,
              testing::AllOf(Mentions("finished", "100%", "epoch 4/4"), Not(Mentions(" left"))));
}

TEST_F(Watch, TellsHowARunEnded) {
  line("fit --data slope --mishap shapes");
  EXPECT_THAT(tool("watch").out, Mentions("failed", "shapes cannot be multiplied"));
  line_process("fit --data slope --mishap signal");
  EXPECT_THAT(tool("watch").out, Mentions("interrupted", "stopped by a signal"));

  // As its process left it if that was killed.
  nlohmann::json status = status_in(run(1));
  status["state"] = "running";
  write_file(run(1) / "status.json", status.dump());
  EXPECT_THAT(tool("watch").out, Mentions("version_1  killed"));
  status["host"] = "another";
  write_file(run(1) / "status.json", status.dump());
  fs::last_write_time(run(1) / "status.json",
                      fs::file_time_type::clock::now() - std::chrono::minutes(10));
  EXPECT_THAT(tool("watch").out, Mentions("version_1  running", "no update for 10:"));
}

TEST_F(Watch, SmoothsTrainingAndGoesOnPastFilesThatItCannotRead) {
  fs::create_directory("run");
  std::string rows = "step,loss_step,loss_epoch,other\n";
  for (int step = 0; step < 400; ++step)
    rows += fmt::format("{},{},50,nan\n", step, step == 200 ? 1000 : 1);
  write_file("run/metrics.csv", rows);
  write_file("run/status.json", "{\"state\": [");
  EXPECT_THAT(tool("watch run --smoothing 0").out, Mentions("1000┤", "(400 not finite)"));
  EXPECT_THAT(tool("watch run --smoothing 0.9 --metric loss").out,
              testing::AllOf(Mentions("100┤"), Not(Mentions("1000┤")), Not(Mentions("loss_epoch")),
                             Not(Mentions("other"))));
  EXPECT_THAT(tool("watch run --log --smoothing 0").out,
              Mentions(" 1┤", " 10┤", " 100┤", " 1000┤"));

  write_file("run/metrics.csv", rows + "400,one,,\n");
  EXPECT_THAT(tool("watch run").out, Mentions("metrics.csv:402", "\"one\""));
  EXPECT_THAT(complaint(tool("watch absent"), 1), Mentions("there is no \"absent\""));
}

TEST_F(Watch, DrawsOnlyTheRunsThatItLists) {
  for (int version = 0; version < 7; ++version) {
    fs::create_directories(run(version));
    write_file(run(version) / "metrics.csv",
               fmt::format("step,loss\n0,1\n1,{}\n", version == 0 ? 1000 : 2));
  }
  EXPECT_THAT(tool("watch").out,
              testing::AllOf(Mentions("version_1", "version_6", " 1.5┤"),
                             Not(Mentions("version_0")), Not(Mentions("1000┤"))));
  fs::remove_all(run(6));
  EXPECT_THAT(tool("watch").out, Mentions("version_0", "1000┤"));
}

TEST_F(Watch, ShowsTheOutcomesAndMeanScoresOfASweep) {
  const support::Messages messages;
  fulgur::Sweep({.min_checks = 1, .monitor = "score"})
      .choice("x", {4, 3, 2, 1, 50, 0})
      .run([](fulgur::Trial& trial) {
        const auto x = trial.get<double>("x");
        for (const double offset : {0.0, 0.25}) {
          support::Model model;
          model.epoch_end = [&](fulgur::EpochEnd& end) {
            end.log("score", x == 0 ? NAN : x + offset);
          };
          trial.trainer({.max_epochs = 2}).fit(model, support::regression_loader(2, {}));
        }
      });
  EXPECT_THAT(tool("watch fulgur_logs/sweep/trial_3").out, Mentions("finished"));
  EXPECT_THAT(tool("watch fulgur_logs/sweep/trial_4").out, Mentions("pruned"));
  EXPECT_THAT(tool("watch fulgur_logs/sweep/trial_5/version_0/").out, Mentions("diverged"));
  tool("report fulgur_logs/sweep/trial_3_fit_1 fulgur_logs/sweep/trial_4");
  EXPECT_THAT(read_file("report.html"),
              Mentions("<button>trial score</button>", "data-number='1.125'", "<td>pruned</td>"));
}

TEST_F(Watch, ReportsRunsInOnePage) {
  line("fit --data slope --lr 0.01");
  line("fit --data slope --lr 0.02 --mishap shapes");
  write_file(run(1) / "hparams.yaml", "lr: <script>\nwidth: 4\n");
  EXPECT_THAT(tool("report --output out/runs.html").out, Mentions("2 metrics of 2 runs"));
  EXPECT_THAT(read_file("out/runs.html"),
              Mentions("<button>lr</button>", "data-number='0.01'", "<td>&#60;script&#62;</td>",
                       "<button>best val_gap</button>", "<dt>width</dt><dd>4</dd>",
                       "shapes cannot be multiplied", "<polyline"));
  EXPECT_THAT(complaint(tool("report --output metrics.csv")), Mentions("must end in .html"));
}

TEST_F(Watch, ReportsAsCommonOnlyTheHyperparametersThatAllRunsShare) {
  for (int version = 0; version < 2; ++version) {
    fs::create_directories(run(version));
    write_file(run(version) / "metrics.csv", "step,loss\n0,1\n1,2\n");
    write_file(run(version) / "hparams.yaml",
               fmt::format("encoder: {{mean: {0}}}\nlr: {0}\nseed: 7\n", version));
  }
  tool("report");
  EXPECT_THAT(read_file("report.html"), Mentions("<dl>\n<dt>seed</dt><dd>7</dd>\n</dl>"));
}

TEST_F(Watch, ReportsAndPlotsThroughALink) {
  line("fit --data slope --lr 0.01");
  for (const auto& [command, ending] : {std::pair("report", "html"), std::pair("plot", "svg")}) {
    const std::string link = std::string("link.") + ending, target = std::string("real.") + ending;
    fs::create_symlink(target, link);
    tool(std::string(command) + " --output " + link);
    EXPECT_TRUE(fs::is_symlink(link));
    EXPECT_THAT(read_file(target), Mentions("<svg"));
    // A file that is replaced, and not written over, survives a failed write.
    write_file(target, "before");
    fs::create_hard_link(target, target + ".old");
    tool(std::string(command) + " --output " + link);
    EXPECT_TRUE(fs::is_symlink(link));
    EXPECT_THAT(read_file(target), Mentions("<svg"));
    EXPECT_EQ(read_file(target + ".old"), "before");
  }
}

}  // namespace
