#include "fulgur/adapters/lora.h"
#include "ranks/ranks.h"
#include "support/models.h"
#include "support/support.h"

namespace {

using namespace fulgur;
using namespace support;

struct Comparison {
  int64_t samples = 23;
  ModuleOptions module{};
  TrainerOptions trainer{};
  DataLoaderOptions loader{};
  std::function<void(Model&)> adjust = [](Model&) {};
};

/// Trains on all ranks with batches of 2, and alone with the same global batch.
void expect_one_processs_result(Comparison with) {
  const auto train = [&](bool together) {
    seed_everything(1);
    Model model(with.module);
    with.adjust(model);
    with.trainer.max_epochs = 2;
    with.loader.batch_size = together ? 2 : 2 * ranks();
    // Rank 0's weights are those that count.
    if (together) model.first->bias.detach().add_(own_rank());
    const FitResult result = Trainer(together ? on_ranks(with.trainer) : quiet(with.trainer))
                                 .fit(model, regression_loader(with.samples, with.loader));
    return std::tuple(weights_of(model), result.global_step(),
                      result.metrics().get("train_loss_epoch").value_or(0));
  };
  const auto [weights, steps, loss] = train(true);
  const auto [expected_weights, expected_steps, expected_loss] = train(false);
  EXPECT_LT(distance(weights, expected_weights), 2e-5);
  EXPECT_EQ(steps, expected_steps);
  EXPECT_NEAR(loss, expected_loss, 2e-5);
}

TEST(Ranks, TrainLoraAdaptersAsOneProcess) {
  expect_one_processs_result(
      {.adjust = [](Model& model) { add_lora(model, {.alpha = 2, .rank = 2, .targets = {"*"}}); }});
}

TEST(Ranks, TrainAsOneProcessWhateverIsLeftOver) {
  for (const int64_t samples : {1, 12, 13, 17}) {
    for (const int64_t accumulate : {1, 3}) {
      expect_one_processs_result(
          {.samples = samples,
           .trainer = {.accumulate_grad_batches = accumulate, .gradient_clip_val = 0.8},
           .loader = {.shuffle = true}});
    }
  }
  expect_one_processs_result({.loader = {.drop_last = true, .num_workers = 2}});
  expect_one_processs_result(
      {.trainer = {.max_steps = 5, .precision = Precision::float64, .verify = Verify::strict}});
}

TEST(Ranks, TrainAsOneProcessWithSeveralOptimizersOrLbfgs) {
  for (const int64_t accumulate : {1, 2}) {
    expect_one_processs_result({.samples = 19,
                                .trainer = {.accumulate_grad_batches = accumulate},
                                .adjust = &Model::use_two_optimizers});
  }
  expect_one_processs_result(
      {.samples = 13, .trainer = {.precision = Precision::float64}, .adjust = [](Model& model) {
         model.configure = [&](Optimizers& all) {
           all.add<torch::optim::LBFGS>(model.parameters(),
                                        torch::optim::LBFGSOptions(0.1).max_iter(3));
         };
       }});
}

TEST(Ranks, TrainAsOneProcessUnderManualOptimization) {
  expect_one_processs_result(
      {.samples = 13, .module = {.automatic_optimization = false}, .adjust = [](Model& model) {
         model.use_two_optimizers();
         model.training = [&](const Batch& batch, Step& step) {
           step.backward(model.loss(batch), {.optimizer = 1});
           step.optimizer_step(1);
           step.backward(model.loss(batch), {.optimizer = 0});
           if (step.batch_idx() % 3 == 0) step.optimizer_step(0);
           return Output();
         };
       }});
}

TEST(Ranks, AverageGradientsThatCameFromLibTorchsOwnBackward) {
  expect_one_processs_result(
      {.samples = 13, .module = {.automatic_optimization = false}, .adjust = [](Model& model) {
         model.training = [&](const Batch& batch, Step& step) {
           model.loss(batch).backward();
           step.optimizer_step();
           return Output();
         };
       }});
}

TEST(Ranks, AverageTheGradientOfAConjugatedWeight) {
  const auto train = [](bool together) {
    Model model;
    const torch::Tensor w = model.register_parameter("w", torch::ones(4, torch::kComplexFloat));
    model.training = [&](const Batch& batch, Step&) {
      return (batch[0].tensor() * w.conj() - c10::complex<double>(1, 2)).abs().mean();
    };
    const TrainerOptions options{.max_epochs = 1, .verify = Verify::off};
    Trainer(together ? on_ranks(options) : quiet(options))
        .fit(model, regression_loader(13, {.batch_size = together ? 2 : 2 * ranks()}));
    return torch::view_as_real(w.detach());
  };
  EXPECT_LT(distance(train(true), train(false)), 1e-6);
}

TEST(Ranks, UpdateWithTheOptionsThatTheStepSetWhileTheyHadNoBatch) {
  for (const bool is_automatic : {true, false}) {
    const auto adjust = [&](Model& model) {
      model.configure = [&](Optimizers& all) {
        all.add<torch::optim::Adam>(model.parameters(), 0.02);
      };
      model.training = [&](const Batch& batch, Step& step) {
        const auto at = static_cast<double>(step.global_step());
        static_cast<torch::optim::AdamOptions&>(step.optimizer().param_groups()[0].options())
            .weight_decay(0.1 * at)
            .betas({0.9 - (0.05 * at), 0.99});
        if (is_automatic) return Output(model.loss(batch));
        step.backward(model.loss(batch));
        step.optimizer_step();
        return Output();
      };
    };
    expect_one_processs_result(
        {.samples = 13, .module = {.automatic_optimization = is_automatic}, .adjust = adjust});
  }
}

TEST(Ranks, KeepTheRateThatTheyHaveSetWhileJoiningAnotherOptimizersStep) {
  const Messages silenced;
  Model model({.automatic_optimization = false});
  model.configure = [&](Optimizers& all) {
    all.add<torch::optim::SGD>(model.first->parameters(), 0.01);
    all.add<torch::optim::SGD>(model.second->parameters(), 0.01);
  };
  double last_rate = 0;
  model.training = [&](const Batch& batch, Step& step) {
    if (step.rank() == 0) {
      step.backward(model.loss(batch), {.optimizer = 0});
      step.optimizer_step(0);
    }
    last_rate = 0.02 * static_cast<double>(step.batch_idx() + 1);
    torch::optim::OptimizerOptions& options = step.optimizer(1).param_groups()[0].options();
    options.set_lr(last_rate);
    step.backward(model.loss(batch), {.optimizer = 1});
    step.optimizer_step(1);
    EXPECT_EQ(options.get_lr(), last_rate);
    return Output();
  };
  Trainer(on_ranks({.max_epochs = 1, .verify = Verify::off}))
      .fit(model, regression_loader(int64_t{4} * ranks(), {.batch_size = 2}));
  EXPECT_EQ(last_rate, 0.04);
}

TEST(Ranks, WithoutABatchGetASecondOptimizersOptionsAfterLbfgs) {
  const auto adjust = [](Model& model) {
    model.configure = [&](Optimizers& all) {
      all.add<torch::optim::LBFGS>(model.first->parameters(),
                                   torch::optim::LBFGSOptions(0.1).max_iter(3));
      all.add<torch::optim::Adam>(model.second->parameters(), 0.02);
    };
    model.training = [&](const Batch& batch, Step& step) {
      if (step.optimizer_idx() == 1) {
        static_cast<torch::optim::AdamOptions&>(step.optimizer(1).param_groups()[0].options())
            .weight_decay(static_cast<double>(step.global_step()));
      }
      return model.loss(batch);
    };
  };
  expect_one_processs_result(
      {.samples = 13, .trainer = {.precision = Precision::float64}, .adjust = adjust});
}

TEST(Ranks, CatchUpOnWhatTheStepDidWhileTheyHadNoBatch) {
  expect_one_processs_result({.samples = 13, .adjust = [](Model& model) {
                                model.training = [&](const Batch& batch, Step& step) {
                                  step.optimizer().param_groups()[0].options().set_lr(
                                      0.01 * static_cast<double>(step.global_step() + 1));
                                  model.first->bias.detach().mul_(0.5);
                                  return model.loss(batch);
                                };
                              }});
  // The freeze begins at a step for which only rank 0 has a sample.
  Model model;
  Trainer trainer(on_ranks({.max_epochs = 1}));
  trainer.add_callback(Freeze({.from = 1, .interval = Interval::step, .modules = {"first"}}));
  trainer.add_callback(Spy()).train_epoch_end = [&](EpochEnd& end) {
    EXPECT_FALSE(model.first->weight.requires_grad());
    for (const Tree& weights : end.all_gather(weights_of(model)))
      EXPECT_EQ(distance(weights.tensor(), weights_of(model)), 0);
  };
  trainer.fit(model, regression_loader(ranks() + 1, {}));
}

TEST(Ranks, ApplyTheOthersGradientWhenOneSkipsItsBatch) {
  for (const bool automatic : {true, false}) {
    expect_one_processs_result(
        {.module = {.automatic_optimization = automatic}, .adjust = [&](Model& model) {
           model.training = [&](const Batch& batch, Step& step) -> Output {
             auto [x, y] = batch.tensors<2>();
             const torch::Tensor counts = y > 0.5;
             if (!counts.any().item<bool>()) return {};
             step.set_loss_weight(counts.sum());
             const torch::Tensor loss =
                 (model.forward(x) - y).masked_select(counts).square().mean();
             if (automatic) return loss;
             step.backward(loss);
             step.optimizer_step();
             return {};
           };
         }});
  }
}

TEST(Ranks, LeaveAParameterAloneOnlyIfNoneUsedIt) {
  expect_one_processs_result(
      {.module = {.loss_reduction = LossReduction::sum}, .adjust = [](Model& model) {
         const torch::Tensor rare = model.register_parameter("rare", torch::ones(1));
         model.register_parameter("never", torch::ones(1));
         model.configure = [&](Optimizers& all) {
           all.add<torch::optim::SGD>(
               model.parameters(), torch::optim::SGDOptions(0.01).momentum(0.9).weight_decay(0.1));
         };
         model.training = [&, rare](const Batch& batch, Step&) {
           auto [x, y] = batch.tensors<2>();
           const torch::Tensor loss = (model.forward(x) - y).square().sum();
           return (y > 0.9).any().item<bool>() ? loss + (rare * y.masked_select(y > 0.9)).sum()
                                               : loss;
         };
       }});
}

TEST(Ranks, SendBucketsDuringBackwardAndAgainIfAHookChangesThem) {
  struct Doubling final : Callback {
    void on_after_backward(Backward& backward) override {
      if (backward.global_step() == 1) backward.module().named_parameters()["late"].grad().mul_(2);
    }
  };
  const auto train = [](bool together) {
    Model model;
    // 8 MB each, so each fills a bucket.
    const torch::Tensor early = model.register_parameter("early", torch::zeros(1 << 21));
    const torch::Tensor late = model.register_parameter("late", torch::zeros(1 << 21));
    model.training = [&](const Batch& batch, Step&) {
      return model.loss(batch) * (1 + early[0] - late[-1]);
    };
    Trainer trainer(together ? on_ranks({.max_epochs = 1}) : quiet({.max_epochs = 1}));
    trainer.add_callback(Doubling());
    trainer.fit(model,
                regression_loader((2 * ranks()) + 1, {.batch_size = together ? 1 : ranks()}));
    return weights_of(model);
  };
  const torch::Tensor together = train(true);
  EXPECT_LT(distance(together, train(false)), 1e-6);
}

TEST(Ranks, WithShardsOfFourAndSixBatchesUseAllAndFinishTogether) {
  const int64_t own = own_rank() == 1 ? 6 : 4;
  for (const DataLoader& loader :
       {regression_loader(own, {.shard = false}), DataLoader(RegressionStream(own))}) {
    Model model;
    model.training = [&](const Batch& batch, Step& step) {
      step.log("count", 1, {.on_step = false, .reduce = Reduce::sum});
      return model.loss(batch);
    };
    model.epoch_end = [&](EpochEnd& end) {
      EXPECT_TRUE(end.broadcast(weights_of(model), 1).tensor().equal(weights_of(model)));
    };
    const FitResult result = Trainer(on_ranks({.max_epochs = 2})).fit(model, loader);
    EXPECT_EQ(result.global_step(), 12);
    EXPECT_EQ(result.metrics()["count"], (4 * ranks()) + 2);
  }
}

TEST(Ranks, TakeEveryNthSampleOfANewOrderInEachEpoch) {
  const DataLoader loader = counting_loader(20, {.batch_size = 3, .shuffle = true});
  std::vector<double> expected;
  for (const int epoch : {0, 1}) {
    const std::vector<double> order = values_of(
        (*counting_loader(20, {.batch_size = 20, .shuffle = true}).epoch(epoch))[0].tensor());
    for (size_t i = own_rank(); i < order.size(); i += ranks()) expected.push_back(order[i]);
  }
  seed_everything(own_rank());
  Model model;
  std::vector<double> seen;
  model.training = [&](const Batch& batch, Step&) {
    std::ranges::copy(values_of(batch[0].tensor()), std::back_inserter(seen));
    return Output();
  };
  Trainer(on_ranks({.max_epochs = 2})).fit(model, loader);
  EXPECT_EQ(seen, expected);
}

TEST(Ranks, ShareBuffersButNotRandomDraws) {
  Model model;
  torch::nn::BatchNorm1d norm = model.register_module("norm", torch::nn::BatchNorm1d(4));
  model.training = [&](const Batch& batch, Step&) {
    return model.forward(norm(batch[0].tensor())).mean();
  };
  model.epoch_end = [&](EpochEnd& end) {
    EXPECT_TRUE(end.broadcast(weights_of(model)).tensor().equal(weights_of(model)));
    const std::vector<Tree> draws = end.all_gather(torch::rand({}));
    EXPECT_NE(draws[0].number(), draws[1].number());
  };
  Trainer(on_ranks({.max_epochs = 1})).fit(model, regression_loader(24, {.batch_size = 4}));
  EXPECT_GT(norm->running_mean.abs().sum().item<double>(), 0);

  model.evaluation = [](const Batch&, Step&) { return Output(); };
  Trainer trainer(on_ranks());
  trainer.add_callback(Spy()).evaluation_epoch_end = [draw = torch::rand({})](EpochEnd& end) {
    EXPECT_EQ(end.broadcast(draw).number(), draw.item<double>());
  };
  trainer.test(model, regression_loader(1, {}));
}

TEST(Ranks, AllDropAWindowInWhichOneHasANaN) {
  const Messages silenced;
  const auto train = [](bool poisons) {
    Model model;
    model.training = [&](const Batch& batch, Step& step) -> Output {
      if (step.global_step() != 1) return model.loss(batch);
      return poisons ? Output(model.loss(batch) * (step.rank() == 1 ? NAN : 1)) : Output();
    };
    Trainer(on_ranks({.max_steps = 3, .on_non_finite = NonFinite::skip}))
        .fit(model, regression_loader(20, {}));
    return weights_of(model);
  };
  const torch::Tensor poisoned = train(true);
  EXPECT_TRUE(poisoned.equal(train(false)));
}

TEST(Ranks, TakeTheBaseWeightsOfACheckpointFromRankZero) {
  const TempDir own;
  std::string file = own.path() / "part.ckpt";
  const auto own_model = [] {
    auto model = std::make_unique<Model>();
    model->first->weight.requires_grad_(false).add_(own_rank());
    return model;
  };
  const DataLoader rows = regression_loader(12, {.batch_size = 2});
  const auto train = [&](int64_t steps, bool resumes) {
    seed_everything(1);
    const auto model = own_model();
    Trainer trainer(on_ranks({.max_steps = steps, .save_trainable_only = true}));
    trainer.add_callback(Spy()).train_start = [&](Context& context) {
      file = context.broadcast_state({{"file", file}}).get<std::string>("file");
    };
    trainer.fit(*model, rows, {.ckpt_path = resumes ? file : ""});
    if (steps == 1) trainer.save_checkpoint(*model, file);
    return weights_of(*model);
  };
  const torch::Tensor saved = train(1, false);
  const auto tested = own_model();
  Trainer(on_ranks()).test(*tested, rows, {.ckpt_path = file});
  EXPECT_TRUE(weights_of(*tested).equal(saved));
  const torch::Tensor resumed = train(4, true);
  EXPECT_TRUE(resumed.equal(train(4, false)));
}

}  // namespace
