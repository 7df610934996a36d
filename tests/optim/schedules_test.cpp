#include "support/models.h"
#include "support/support.h"

namespace {

using namespace fulgur;
using namespace support;

/// The rate of each step, at two batches an epoch and a base rate of 0.1. "val_loss" never
/// improves.
template <class S>
std::vector<double> rates_under(const S& schedule, TrainerOptions options,
                                const RunOptions& run = {}) {
  Model model;
  model.configure = [&](Optimizers& optimizers) {
    optimizers.add<torch::optim::SGD>(model.parameters(), 0.1).schedule(schedule);
  };
  model.evaluation = [](const Batch&, Step& step) {
    step.log("val_loss", 1);
    return Output();
  };
  std::vector<double> rates;
  Trainer trainer(options.default_root_dir == "." ? quiet(options) : options);
  trainer.add_callback(LambdaCallback({.on_before_optimizer_step = [&](OptimizerStep& step) {
    rates.push_back(step.optimizer().param_groups()[0].options().get_lr());
  }}));
  trainer.fit(model, regression_loader(2, {}), regression_loader(1, {}), run);
  return rates;
}

auto rates_near(const std::vector<double>& rates) {
  return testing::Pointwise(testing::DoubleNear(1e-12), rates);
}

TEST(Schedules, TakeTheRunsLengthInTheirOwnInterval) {
  EXPECT_THAT(rates_under(CosineAnnealingLR(), {.max_epochs = 2}),
              rates_near({0.1, 0.1, 0.05, 0.05}));
  EXPECT_THAT(rates_under(CosineAnnealingLR(), {.max_epochs = 9, .max_steps = 3}),
              rates_near({0.1, 0.1, 0.05}));
  const LinearLR decay({.end_factor = 0,
                        .interval = Interval::step,
                        .start_factor = 1,
                        .total_iters = std::nullopt});
  EXPECT_THAT(rates_under(decay, {.max_epochs = 2}), rates_near({0.1, 0.075, 0.05, 0.025}));
  EXPECT_THAT(rates_under(decay, {.accumulate_grad_batches = 2, .max_epochs = 2}),
              rates_near({0.1, 0.05}));
  EXPECT_THAT(error_of([] { rates_under(CosineAnnealingLR(), {}); }), Mentions("max_epochs"));
  EXPECT_THAT(error_of([] { OneCycleLR().learning_rate({}); }), Mentions("total_steps"));
}

TEST(Schedules, WarmUpBeforeEitherInterval) {
  const WarmupOptions ramp{.total_iters = 3};
  EXPECT_THAT(rates_under(Warmup(ramp, ExponentialLR({.gamma = 0.5, .interval = Interval::step})),
                          {.max_steps = 5}),
              rates_near({0.025, 0.05, 0.075, 0.1, 0.05}));
  EXPECT_THAT(rates_under(Warmup(ramp, MultiStepLR({.milestones = {2}})), {.max_steps = 5}),
              rates_near({0.025, 0.05, 0.075, 0.1, 0.01}));
}

TEST(ReduceLROnPlateau, StepsOnFreshValuesOnly) {
  const ReduceLROnPlateau plateau({.monitor = "val_loss", .patience = 0});
  EXPECT_THAT(
      rates_under(plateau,
                  {.accumulate_grad_batches = 2, .check_val_every_n_epoch = 2, .max_epochs = 7}),
      rates_near({0.1, 0.1, 0.1, 0.1, 0.01, 0.01, 0.001}));
  EXPECT_THAT(
      error_of([] { rates_under(ReduceLROnPlateau({.monitor = "val_los"}), {.max_epochs = 2}); }),
      Mentions("\"val_los\"", "val_loss"));
}

TEST(ReduceLROnPlateau, ResumesBehindAWarmUp) {
  const auto schedule = [] {
    return Warmup({.total_iters = 3}, ReduceLROnPlateau({.monitor = "val_loss", .patience = 1}));
  };
  const std::vector<double> whole = rates_under(schedule(), {.max_steps = 14});
  ASSERT_NEAR(whole.back(), 0.001, 1e-12);
  const Messages messages;
  for (const int64_t stop : {3, 4, 7}) {
    const TempDir root;
    TrainerOptions options{.default_root_dir = root.path(), .max_steps = stop};
    std::vector<double> rates = rates_under(schedule(), options);
    options.max_steps = 14;
    std::ranges::copy(rates_under(schedule(), options, {.ckpt_path = "last"}),
                      std::back_inserter(rates));
    EXPECT_EQ(rates, whole);
  }
}

TEST(OneCycleLR, MovesMomentumAgainstTheRate) {
  Model model;
  model.configure = [&](Optimizers& optimizers) {
    optimizers.add<torch::optim::SGD>(model.parameters(), 0.1)
        .schedule(OneCycleLR({.pct_start = 0.5}));
  };
  std::vector<double> seen;
  Trainer trainer(quiet({.max_steps = 4}));
  trainer.add_callback(LambdaCallback({.on_before_optimizer_step = [&](OptimizerStep& step) {
    const auto& options =
        static_cast<torch::optim::SGDOptions&>(step.optimizer().param_groups()[0].options());
    seen.insert(seen.end(), {options.lr(), options.momentum()});
  }}));
  trainer.fit(model, regression_loader(4, {}));
  EXPECT_THAT(seen, rates_near({0.004, 0.95, 0.1, 0.85, 0.0500002, 0.9, 4e-7, 0.95}));
}

}  // namespace
