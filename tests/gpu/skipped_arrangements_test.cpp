// Skipped steps where there is more to a step than one loss and one optimizer.
#include "gpu/deterministic.h"
#include "support/models.h"
#include "support/support.h"

namespace {

using namespace fulgur;
using namespace support;
using torch::Tensor;
namespace optim = torch::optim;

/// Autocast leaves all its operators in float32, so that the devices agree closely.
struct TwoParts final : Model {
  explicit TwoParts(ModuleOptions options) : Model(options) {}

  Tensor errors(const Batch& batch) {
    const auto [x, y] = batch.tensors<2>();
    return (((norm(x) * a) + b.sin()).sum(1, true) - y).square() / 8;
  }

  torch::nn::BatchNorm1d norm = register_module(
      "norm", torch::nn::BatchNorm1d(torch::nn::BatchNorm1dOptions(4).affine(false)));
  Tensor a = register_parameter("a", torch::linspace(-1, 1, 4));
  Tensor b = register_parameter("b", torch::linspace(0, 1, 4));
};

/// Compares the averaged weights and buffers, and the last epoch's figures.
void expect_devices_to_agree(ModuleOptions module, TrainerOptions options,
                             const std::function<void(TwoParts&)>& set_up) {
  const Messages silenced;
  options.max_epochs = 2;
  options.on_non_finite = NonFinite::skip;
  for (const Precision precision : {Precision::float32, Precision::float16_mixed}) {
    const auto train = [&](Accelerator accelerator) {
      TwoParts model(module);
      set_up(model);
      options.accelerator = accelerator;
      options.precision = precision;
      Trainer trainer(quiet(options));
      trainer.add_callback(WeightAveraging({.decay = 0.8}));
      const FitResult result = trainer.fit(model, regression_loader(72, {.batch_size = 6}));
      EXPECT_GT(distance(model.a.cpu(), torch::linspace(-1, 1, 4)), 0.01);
      return torch::cat(
          {weights_of(model).cpu(), torch::tensor({result.metrics()["loss"]}, torch::kDouble)});
    };
    EXPECT_LT(distance(train(Accelerator::cuda), train(Accelerator::cpu)), 1e-4)
        << "precision " << static_cast<int>(precision);
  }
}

Tensor logged(Step& step, const Tensor& loss) {
  step.log("loss", loss, {.on_epoch = true, .on_step = false});
  return loss;
}

void add_two_optimizers(TwoParts& model, Optimizers& all) {
  all.add<optim::AdamW>(std::vector{model.a}, 0.05)
      .schedule(StepLR({.gamma = 0.8, .interval = Interval::step, .step_size = 2}));
  all.add<optim::SGD>(std::vector{model.b}, optim::SGDOptions(0.02).momentum(0.9));
}

/// The two optimizers meet empty batches, NaN losses and a NaN gradient at different batches.
Tensor faulty_loss(TwoParts& model, const Batch& batch, Step& step) {
  const int64_t index = step.batch_idx();
  const bool is_second = step.optimizer_idx() == 1;
  const bool is_empty = index == 2 || (is_second && index == 3);
  const Tensor counts = batch[0].tensor().gt(is_empty ? 100 : 0);
  Tensor loss = (model.errors(batch) * counts).sum() / counts.sum();
  if (index == (is_second ? 7 : 4)) loss = loss * NAN;
  if (index == 9 && !is_second) loss = loss + (model.a * 0).sqrt().sum();
  step.set_loss_weight(counts.sum());
  return logged(step, loss);
}

TEST(SkippedSteps, OfSeveralOptimizersLeaveWhatTheCpusDo) {
  for (const LossReduction reduction : {LossReduction::mean, LossReduction::sum}) {
    for (const bool shares : {false, true}) {
      SCOPED_TRACE(fmt::format("reduction {}, shares {}", static_cast<int>(reduction), shares));
      const auto set_up = [&](TwoParts& model) {
        model.configure = [&](Optimizers& all) {
          add_two_optimizers(model, all);
          if (shares) all.share_loss();
        };
        model.training = std::bind_front(faulty_loss, std::ref(model));
      };
      expect_devices_to_agree({.loss_reduction = reduction}, {.accumulate_grad_batches = 2},
                              set_up);
    }
  }
}

TEST(SkippedSteps, KeepTheGradientsThatAManualStepHasGathered) {
  // The second loss has finite gradients.
  for (const auto& [factor, term] : {std::pair{NAN, 0.0F}, {1.0F, INFINITY}}) {
    for (const bool shares : {false, true}) {
      SCOPED_TRACE(fmt::format("term {}, shares {}", term, shares));
      expect_devices_to_agree({.automatic_optimization = false}, {}, [&](TwoParts& model) {
        model.configure = [&](Optimizers& all) {
          add_two_optimizers(model, all);
          if (shares) all.share_loss();
        };
        model.training = [&](const Batch& batch, Step& step) {
          const Tensor good = model.errors(batch).mean();
          const Tensor loss = logged(step, step.batch_idx() == 4 ? (good * factor) + term : good);
          if (shares) {
            step.backward(loss);
          } else {
            step.backward(loss, {.optimizer = 0, .retain_graph = true});
            step.backward(good, {.optimizer = 1});
            if (step.batch_idx() % 6 == 5) step.optimizer_step(1);
          }
          if (step.batch_idx() % 3 == 2) step.optimizer_step(0);
          return Output();
        };
      });
    }
  }
}

TEST(SkippedSteps, OfNoWeightLeaveAManualStepsOtherGradients) {
  for (const bool by_hand : {false, true}) {
    SCOPED_TRACE(by_hand);
    expect_devices_to_agree({.automatic_optimization = false}, {}, [&](TwoParts& model) {
      model.configure = [&](Optimizers& all) {
        add_two_optimizers(model, all);
        all.share_loss();
      };
      model.training = [&](const Batch& batch, Step& step) {
        // One of the two batches of an update is empty, or both are.
        const bool is_empty = std::set<int64_t>{2, 5, 8, 9}.contains(step.batch_idx());
        const Tensor counts = batch[0].tensor().gt(is_empty ? 100 : 0);
        step.set_loss_weight(counts.sum());
        step.backward(logged(step, (model.errors(batch) * counts).sum() / counts.sum()));
        if (by_hand) (model.a * model.b).sum().backward();
        if (step.batch_idx() % 2 == 1) step.optimizer_step();
        return Output();
      };
    });
  }
}

TEST(SkippedSteps, LowerTheScaleOfAWeightedManualStepThatOverflowsToNaN) {
  expect_devices_to_agree({.automatic_optimization = false}, {}, [](TwoParts& model) {
    model.training = [&](const Batch& batch, Step& step) {
      // Until the scale has been halved a few times, the gradient is infinity minus infinity.
      const Tensor narrow = model.a.to(torch::kHalf);
      const Tensor nothing = ((narrow * 8) - (narrow * 8)).to(torch::kFloat).sum();
      step.set_loss_weight(batch[0].tensor().gt(0).sum());
      step.backward(logged(step, model.errors(batch).mean() + nothing));
      step.optimizer_step();
      return Output();
    };
  });
}

TEST(SkippedSteps, OfNoWeightKeepTheirNaNFromAnOptimizerThatWasNotAdded) {
  const auto train = [](Accelerator accelerator) {
    TwoParts model({.automatic_optimization = false});
    optim::SGD own(std::vector{model.b}, 0.02);
    model.configure = [&](Optimizers& all) { all.add<optim::Adam>(std::vector{model.a}, 0.02); };
    model.training = [&](const Batch& batch, Step& step) {
      const Tensor counts = batch[0].tensor().gt(step.batch_idx() == 2 ? 100 : 0);
      step.set_loss_weight(counts.sum());
      step.backward((model.errors(batch) * counts).sum() / counts.sum());
      step.optimizer_step();
      own.step();
      own.zero_grad();
      return Output();
    };
    Trainer(quiet({.accelerator = accelerator, .max_epochs = 1}))
        .fit(model, regression_loader(24, {.batch_size = 6}));
    return weights_of(model).cpu();
  };
  EXPECT_LT(distance(train(Accelerator::cuda), train(Accelerator::cpu)), 1e-5);
}

TEST(SkippedSteps, KeepANaNLossFromAnOptimizersOwnStep) {
  for (const int added : {0, 1, 2}) {
    SCOPED_TRACE(added);
    expect_devices_to_agree({.automatic_optimization = false}, {}, [&](TwoParts& model) {
      const std::vector own{std::make_shared<optim::SGD>(std::vector{model.a}, 0.02),
                            std::make_shared<optim::SGD>(std::vector{model.b}, 0.02)};
      model.configure = [own, added](Optimizers& all) {
        for (int i = 0; i < added; ++i) all.add(own[i]);
        if (added == 2) all.share_loss();
      };
      model.training = [&model, own](const Batch& batch, Step& step) {
        const Tensor loss = model.errors(batch).mean();
        step.backward(logged(step, step.batch_idx() == 4 ? loss * NAN : loss));
        for (const auto& optimizer : own) {
          optimizer->step();
          optimizer->zero_grad();
        }
        return Output();
      };
    });
  }
}

TEST(SkippedSteps, KeepANaNLossFromAnOptimizerThatWasNotAdded) {
  expect_devices_to_agree({.automatic_optimization = false}, {}, [&](TwoParts& model) {
    const auto own = std::make_shared<optim::Adam>(std::vector{model.b}, 0.02);
    model.configure = [&](Optimizers& all) { all.add<optim::Adam>(std::vector{model.a}, 0.02); };
    model.training = [&model, own](const Batch& batch, Step& step) {
      const Tensor loss = model.errors(batch).mean();
      step.backward(logged(step, step.batch_idx() == 4 ? loss * NAN : loss));
      step.optimizer_step();
      own->step();
      own->zero_grad();
      return Output();
    };
  });
}

TEST(ANaNLoss, EndsTheRunBeforeAnOptimizersOwnStep) {
  TwoParts model({.automatic_optimization = false});
  const auto own = std::make_shared<optim::SGD>(model.parameters(), 0.02);
  model.configure = [&](Optimizers& all) { all.add(own); };
  model.training = [&](const Batch& batch, Step& step) {
    step.backward(model.errors(batch).mean() * (step.batch_idx() == 2 ? NAN : 1));
    own->step();
    own->zero_grad();
    return Output();
  };
  EXPECT_THAT(
      error_of([&] {
        Trainer(quiet({.max_epochs = 1})).fit(model, regression_loader(24, {.batch_size = 6}));
      }),
      Mentions("not finite at step 2"));
  EXPECT_TRUE(weights_of(model).isfinite().all().item<bool>());
}

/// The gradients of batches 0 and 6 are NaN, so is the loss of batch 3, and batch 8 has no weight.
void train_with_faults(TwoParts& model) {
  model.training = [&](const Batch& batch, Step& step) {
    const int64_t index = step.batch_idx();
    Tensor loss = model.errors(batch).mean() * (index == 3 || index == 8 ? NAN : 1);
    if (index % 6 == 0) loss = loss + (model.a * 0).sqrt().sum();
    step.set_loss_weight(torch::full({}, index == 8 ? 0 : 6, step.device()));
    return loss;
  };
}

TEST(SkippedSteps, AreLeftOutOfWhatTheirHooksLog) {
  struct LossLogger final : Callback {
    void on_before_backward(Backward& event) override { log(event, "before", event.loss()); }
    void on_after_backward(Backward& event) override { log(event, "after", event.loss()); }
    void on_before_optimizer_step(OptimizerStep& event) override {
      log(event, "norm", event.module().named_parameters()["a"].grad().norm());
      event.log("steps", 1, {.on_epoch = true, .on_step = false, .reduce = Reduce::sum});
    }
    static void log(Context& context, std::string_view name, const Tensor& value) {
      context.log(name, value, {.on_epoch = true, .on_step = false});
    }
  };
  const Messages silenced;
  const auto figures = [](Accelerator accelerator) {
    TwoParts model({});
    train_with_faults(model);
    Trainer trainer(quiet(
        {.accelerator = accelerator, .max_epochs = 1, .precision = Precision::float16_mixed}));
    trainer.add_callback(LossLogger());
    return trainer.fit(model, regression_loader(72, {.batch_size = 6})).metrics();
  };
  const Metrics on_gpu = figures(Accelerator::cuda);
  const Metrics on_cpu = figures(Accelerator::cpu);
  EXPECT_EQ(on_gpu["steps"], 8);
  for (const char* name : {"before", "after", "norm"})
    EXPECT_NEAR(on_gpu[name], on_cpu[name], 1e-4) << name;
}

TEST(SkippedSteps, AreLeftOutOfTheAveragedWeights) {
  const Messages silenced;
  const DeterministicKernels deterministic;
  for (const WeightAveragingOptions averaging : {WeightAveragingOptions{.decay = 0.7}, {}}) {
    for (const Precision precision : {Precision::float32, Precision::float16_mixed}) {
      const auto train = [&](Accelerator accelerator, const TempDir& root, int64_t steps) {
        TwoParts model({});
        train_with_faults(model);
        TrainerOptions options = quiet({.accelerator = accelerator,
                                        .default_root_dir = root.path(),
                                        .max_steps = steps,
                                        .on_non_finite = NonFinite::skip,
                                        .precision = precision});
        options.enable_checkpointing = true;
        Trainer trainer(options);
        trainer.add_callback(WeightAveraging(averaging));
        trainer.fit(model, regression_loader(72, {.batch_size = 6}), {}, {.ckpt_path = "last"});
        return weights_of(model).cpu();
      };
      const Tensor whole = train(Accelerator::cuda, TempDir(), 10);
      EXPECT_LT(distance(whole, train(Accelerator::cpu, TempDir(), 10)), 1e-5);
      // At the first stop, no step has counted yet.
      const TempDir stopped;
      for (const int64_t steps : {1, 4}) train(Accelerator::cuda, stopped, steps);
      EXPECT_TRUE(train(Accelerator::cuda, stopped, 10).equal(whole));
    }
  }
}

}  // namespace
