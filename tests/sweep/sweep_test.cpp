#include <sys/wait.h>
#include <unistd.h>

#include <cmath>
#include <csignal>
#include <set>

#include "support/models.h"
#include "support/support.h"

namespace {

using namespace fulgur;
using namespace support;
using testing::ElementsAre;
using testing::IsEmpty;
using testing::Pair;
using testing::SizeIs;

/// Its score is a function of the epoch alone, so that a test knows how trials must be ranked.
struct Scripted : Model {
  explicit Scripted(const std::function<double(int64_t)>& score) {
    epoch_end = [this, score](EpochEnd& end) {
      ++epochs;
      end.log("score", score(end.current_epoch()));
    };
  }
  int epochs = 0;
};

class Sweeps : public testing::Test {
 protected:
  SweepOptions here(SweepOptions options = {}) const {
    options.default_root_dir = root.path();
    if (options.monitor.empty()) options.monitor = "score";
    return options;
  }
  /// Returns the epochs that were trained.
  static int fit(Trial& trial, int64_t epochs, const std::function<double(int64_t)>& score) {
    Scripted model(score);
    trial.trainer(quiet({.max_epochs = epochs})).fit(model, regression_loader(2, {}));
    return model.epochs;
  }
  static void score_x(Trial& trial) {
    fit(trial, 1, [&](int64_t /*epoch*/) { return trial.get<double>("x"); });
  }
  static std::vector<int64_t> ranking(const SweepResult& result) {
    std::vector<int64_t> indices;
    for (const TrialResult& trial : result.trials()) indices.push_back(trial.index());
    return indices;
  }

  TempDir root;
  Messages messages;
};

TEST_F(Sweeps, TryEveryCombinationAndRankThem) {
  std::vector<std::pair<int64_t, std::string>> tried;
  const SweepResult result =
      Sweep(here({.mode = Mode::max}))
          .choice("width", {8, 32})
          .choice("kind", {"relu", "gelu"})
          .run([&](Trial& trial) {
            const auto [width, kind] =
                tried.emplace_back(trial.get<int64_t>("width"), trial.get<std::string>("kind"));
            const double peak = static_cast<double>(width) + (kind == "relu" ? 0.5 : 0);
            fit(trial, 3, [&](int64_t epoch) { return epoch == 1 ? peak : 0; });
          });
  EXPECT_THAT(tried,
              ElementsAre(Pair(8, "relu"), Pair(8, "gelu"), Pair(32, "relu"), Pair(32, "gelu")));
  EXPECT_THAT(ranking(result), ElementsAre(2, 3, 0, 1));
  EXPECT_EQ(result.best().score(), 32.5);
  EXPECT_EQ(result.best().values().get<std::string>("kind"), "relu");
  EXPECT_THAT(result.to_string(1), Mentions("kind", "finished", "32.5", "relu", "and 3 more"));
  EXPECT_THAT(messages.text(), Mentions("Trial 3 (4/4) finished", "kind=gelu width=32"));
}

TEST_F(Sweeps, DrawWithinTheirRangesAndKeepEarlierDrawsWhenExtended) {
  std::vector<double> drawn;
  const auto run = [&](int64_t trials) {
    return Sweep(here({.max_trials = trials}))
        .log_uniform("x", 1e-6, 1)
        .uniform("y", -2, -1)
        .run([&](Trial& trial) {
          drawn.push_back(trial.get<double>("x"));
          EXPECT_NEAR(trial.get<double>("y"), -1.5, 0.5);
          score_x(trial);
        });
  };
  run(10);
  EXPECT_THAT(run(40).trials(), SizeIs(40));
  EXPECT_THAT(std::set(drawn.begin(), drawn.end()), SizeIs(40));
  ASSERT_THAT(drawn, SizeIs(40));
  std::ranges::sort(drawn);
  EXPECT_GE(drawn.front(), 1e-6);
  EXPECT_LE(drawn.back(), 1);
  EXPECT_NEAR(std::log10(drawn[20]), -3, 1.2);
}

TEST_F(Sweeps, NeverDrawTheSameChoicesTwice) {
  const SweepResult result =
      Sweep(here({.max_trials = 9})).choice("x", {1.0, 2.0, 3.0}).run(score_x);
  ASSERT_THAT(result.trials(), SizeIs(3));
  for (size_t i = 0; i < 3; ++i) EXPECT_EQ(result.trials()[i].score(), i + 1);
}

TEST_F(Sweeps, DrawIntegersAndKeepThemWhenResumed) {
  const auto widths_in = [&](const std::string& name, int64_t trials, int64_t high = 256) {
    std::vector<int64_t> widths;
    Sweep(here({.max_trials = trials, .name = name}))
        .int_uniform("x", 16, high)
        .run([&](Trial& trial) {
          widths.push_back(trial.get<int64_t>("x"));
          score_x(trial);
        });
    return widths;
  };
  std::vector<int64_t> whole = widths_in("whole", 40), parts = widths_in("parts", 10);
  std::ranges::copy(widths_in("parts", 40), std::back_inserter(parts));
  EXPECT_EQ(parts, whole);
  ASSERT_THAT(std::set(whole.begin(), whole.end()), SizeIs(40));
  std::ranges::sort(whole);
  EXPECT_GE(whole.front(), 16);
  EXPECT_LE(whole.back(), 256);
  EXPECT_LT(std::abs(whole[20] - 136), 50);
  EXPECT_THAT(error_of([&] { widths_in("parts", 40, 512); }), Mentions("other hyperparameters"));
  EXPECT_THAT(widths_in("few", 9, 18), testing::UnorderedElementsAre(16, 17, 18));
  EXPECT_THAT(widths_in("wide", 2, INT64_MAX), ElementsAre(testing::Gt(256), testing::Gt(256)));
}

TEST_F(Sweeps, CoverIntegersInAGrid) {
  std::vector<std::pair<int64_t, int64_t>> tried;
  Sweep(here()).int_uniform("x", -1, 1).int_uniform("y", 7, 7).run([&](Trial& trial) {
    tried.emplace_back(trial.get<int64_t>("x"), trial.get<int64_t>("y"));
    score_x(trial);
  });
  EXPECT_THAT(tried, ElementsAre(Pair(-1, 7), Pair(0, 7), Pair(1, 7)));
  EXPECT_THAT(error_of([&] { Sweep(here()).int_uniform("x", 0, INT64_MAX).run(score_x); }),
              Mentions("more than 100000 trials"));
  EXPECT_THAT(error_of([&] { Sweep(here()).int_uniform("x", 5, 2); }),
              Mentions("\"x\"", "low <= high"));
  EXPECT_THAT(error_of([&] { Sweep(here()).int_uniform("x", INT64_MIN, INT64_MAX); }),
              Mentions("fewer than 2^64"));
}

TEST_F(Sweeps, StopATrialThatIsWorseThanTheMedian) {
  for (const bool prune : {true, false}) {
    std::vector<int> epochs;
    const SweepResult result = Sweep(here({.name = prune ? "pruned" : "whole", .prune = prune}))
                                   .choice("x", {1.0, 2.0, 3.0, 9.0, 8.0, 0.5, -1.0})
                                   .run([&](Trial& trial) {
                                     const auto x = trial.get<double>("x");
                                     // The last one starts best, and the others overtake it.
                                     epochs.push_back(fit(trial, 6, [&](int64_t epoch) {
                                       return x < 0 ? x : x - (epoch >= 2 ? 10 : 0);
                                     }));
                                   });
    if (prune) {
      EXPECT_THAT(epochs, ElementsAre(6, 6, 6, 6, 2, 6, 4));
      EXPECT_THAT(ranking(result), ElementsAre(5, 0, 1, 2, 3, 6, 4));
      EXPECT_EQ(result.trials().back().outcome(), TrialOutcome::pruned);
    } else {
      EXPECT_THAT(epochs, testing::Each(6));
    }
  }
}

TEST_F(Sweeps, GoOnAfterATrialDiverges) {
  const SweepResult result = Sweep(here()).choice("x", {1e30, 1.0}).run([](Trial& trial) {
    Scripted model([](int64_t /*epoch*/) { return 1; });
    model.training = [&](const Batch& batch, Step& /*step*/) {
      return model.loss(batch) * trial.get<double>("x");
    };
    trial.trainer(quiet({.max_epochs = 2})).fit(model, regression_loader(4, {}));
  });
  EXPECT_THAT(ranking(result), ElementsAre(1, 0));
  EXPECT_EQ(result.trials()[1].outcome(), TrialOutcome::diverged);
}

TEST_F(Sweeps, ScoreSeveralFitsByTheirMean) {
  const SweepResult result = Sweep(here()).choice("x", {1.0}).run([](Trial& trial) {
    for (const double score : {1.0, 2.0, 6.0})
      fit(trial, 1, [&](int64_t /*epoch*/) { return score; });
  });
  EXPECT_EQ(result.best().score(), 3);
}

/// Samples that the training data of tune_rate does not have.
DataLoader held_out() {
  return DataLoader(Subset(regression_data(24), {16, 17, 18, 19, 20, 21, 22, 23}),
                    {.batch_size = 8});
}

/// Real training with the defaults on. `at_step` runs after every step of every trial.
SweepResult tune_rate(const SweepOptions& options,
                      const std::function<void(Trial&, int64_t)>& at_step,
                      const std::stop_token& stop = {}) {
  return Sweep(options).choice("lr", {0.1, 0.03, 0.05, 0.02, 1e-4, 0.2}).run([&](Trial& trial) {
    Model model;
    model.dropout->options.p(0.1);
    model.configure = [&](Optimizers& all) {
      all.add<torch::optim::SGD>(model.parameters(), trial.get<double>("lr"));
    };
    Trainer trainer = trial.trainer({.max_epochs = 4});
    trainer.add_callback(Spy()).train_batch_end = [&](BatchEnd& end) {
      at_step(trial, end.global_step());
    };
    const DataLoader val = held_out();
    trainer.fit(model, regression_loader(16, {.batch_size = 4, .shuffle = true}), val,
                {.stop_token = stop});
    if (!stop.stop_requested()) trainer.validate(model, val, {.ckpt_path = "best"});
  });
}

void expect_same(const SweepResult& resumed, const SweepResult& whole) {
  EXPECT_EQ(resumed.to_string(), whole.to_string());
  ASSERT_EQ(resumed.trials().size(), whole.trials().size());
  for (size_t i = 0; i < whole.trials().size(); ++i)
    EXPECT_EQ(resumed.trials()[i].score(), whole.trials()[i].score());
}

TEST_F(Sweeps, ResumeInsideATrialAfterAKillOrACancellation) {
  const auto never = [](Trial& /*trial*/, int64_t /*step*/) {};
  const SweepResult whole = tune_rate(here({.monitor = "val_loss", .name = "whole"}), never);
  EXPECT_EQ(whole.trials().back().outcome(), TrialOutcome::pruned);

  for (const std::string name : {"killed", "cancelled"}) {
    const SweepOptions options = here({.monitor = "val_loss", .name = name});
    std::stop_source stop;
    const auto interrupt = [&](Trial& trial, int64_t step) {
      if (trial.index() != 2 || step != 14) return;
      if (name == "killed") std::raise(SIGKILL);
      stop.request_stop();
    };
    if (name == "killed") {
      const pid_t child = fork();
      if (child == 0) {
        torch::set_num_threads(1);
        tune_rate(options, interrupt);
        _exit(0);
      }
      int status = 0;
      waitpid(child, &status, 0);
      ASSERT_TRUE(WIFSIGNALED(status));
    } else {
      EXPECT_THAT(tune_rate(options, interrupt, stop.get_token()).trials(), SizeIs(2));
    }
    std::vector<std::pair<int64_t, int64_t>> steps;
    expect_same(tune_rate(options, [&](Trial& trial,
                                       int64_t step) { steps.emplace_back(trial.index(), step); }),
                whole);
    EXPECT_THAT(steps.at(0), Pair(2, testing::Gt(4))) << name;
  }
}

TEST_F(Sweeps, ResumeInsideALaterFoldWithTheSameRandomNumbers) {
  const auto cross_validate = [&](const std::string& name, int cancelled_fold) {
    std::stop_source stop;
    return Sweep(here({.monitor = "val_loss", .name = name}))
        .choice("x", {1})
        .run([&](Trial& trial) {
          for (int fold = 0; fold < 4; ++fold) {
            Model model;
            model.first->reset_parameters();
            model.dropout->options.p(0.3);
            model.epoch_end = [&](EpochEnd& /*end*/) {
              if (fold == cancelled_fold) stop.request_stop();
            };
            trial.trainer({.max_epochs = 3})
                .fit(model, regression_loader(16, {.batch_size = 4, .shuffle = true}), held_out(),
                     {.stop_token = stop.get_token()});
          }
        });
  };
  const double whole = cross_validate("whole", -1).best().score();
  EXPECT_THAT(cross_validate("parts", 2).trials(), IsEmpty());
  EXPECT_EQ(cross_validate("parts", -1).best().score(), whole);
}

TEST_F(Sweeps, KeepTheBestCheckpointOfEachTrial) {
  const TrialResult best =
      tune_rate(here({.monitor = "val_loss"}), [](Trial& /*trial*/, int64_t /*step*/) {}).best();
  Model model;
  EXPECT_EQ(Trainer(quiet()).validate(model, held_out(), {.ckpt_path = best.run_dir()})["val_loss"],
            best.score());
  EXPECT_THAT(messages.warnings(), IsEmpty());
}

TEST_F(Sweeps, RefuseAnotherSweepsFolder) {
  Sweep(here()).choice("x", {1.0, 2.0}).run(score_x);
  EXPECT_THAT(error_of([&] { Sweep(here()).choice("x", {3.0}).run(score_x); }),
              Mentions("other hyperparameters", "another name"));
  EXPECT_THAT(error_of([&] { Sweep(here({.mode = Mode::max})).choice("x", {1.0}).run(score_x); }),
              Mentions("another monitor or mode"));
  Sweep(here({.name = "live"})).choice("x", {1.0}).run([&](Trial& trial) {
    EXPECT_THAT(error_of([&] { Sweep(here({.name = "live"})).choice("x", {1.0}).run(score_x); }),
                Mentions("another active sweep"));
    score_x(trial);
  });
  write_file(root.path() / "fulgur_logs/sweep/trial_0/result.json", "{\"monitor\":");
  EXPECT_THAT(error_of([&] { Sweep(here()).choice("x", {1.0}).run(score_x); }),
              Mentions("result.json", "damaged"));
}

TEST_F(Sweeps, NameWhatIsWrongWithThem) {
  EXPECT_THAT(error_of([] { Sweep({}); }), Mentions("needs a monitor"));
  EXPECT_THAT(error_of([&] { Sweep(here({.name = "../up"})); }), Mentions("inside fulgur_logs"));
  EXPECT_THAT(error_of([&] { Sweep(here()).run(score_x); }),
              Mentions("no hyperparameters to search"));
  EXPECT_THAT(error_of([&] { Sweep(here()).uniform("x", 0, 1).run(score_x); }),
              Mentions("\"x\" is a range", "max_trials"));
  EXPECT_THAT(error_of([&] { Sweep(here()).uniform("x", 1, NAN); }), Mentions("finite bounds"));
  EXPECT_THAT(error_of([&] { Sweep(here()).log_uniform("x", 0, 1); }), Mentions("above 0"));
  EXPECT_THAT(error_of([&] { Sweep(here()).choice("x", {1}).choice("x", {2}); }),
              Mentions("twice"));
  EXPECT_THAT(
      error_of([&] { Sweep(here({.max_trials = INT64_MAX})).uniform("x", 0, 1).run(score_x); }),
      Mentions("more than 100000 trials"));
  EXPECT_THAT(error_of([&] { Sweep(here()).choice("x", {1.0}).run([](Trial& /*trial*/) {}); }),
              Mentions("no value of \"score\"", "trial.trainer()"));
}

}  // namespace
