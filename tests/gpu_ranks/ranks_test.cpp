#include "ranks/ranks.h"

#include "gpu_ranks/stop_after_batch.h"
#include "support/models.h"

namespace {

using namespace fulgur;
using namespace support;
using torch::Tensor;

TEST(RanksOnGpus, TrainAsOneProcessDoesEachOnItsOwnDevice) {
  Model alone;
  Trainer(quiet({.accelerator = Accelerator::cpu, .max_epochs = 2}))
      .fit(alone, regression_loader(21, {.batch_size = 4}));
  Model shared;
  std::string device;
  shared.epoch_end = [&](EpochEnd& /*end*/) { device = shared.first->weight.device().str(); };
  Trainer(on_ranks({.max_epochs = 2})).fit(shared, regression_loader(21, {.batch_size = 2}));
  EXPECT_EQ(device, fmt::format("cuda:{}", own_rank()));
  // A model with sharded parameters may not fit on one GPU.
  EXPECT_EQ(shared.first->weight.is_cpu(), on_ranks().sharding == Sharding::parameters);
  EXPECT_LT(distance(weights_of(shared).cpu(), weights_of(alone)), 1e-5);
}

TEST(RanksOnGpus, ResumeExactlyWithSynchronizedBatchNormAndClipping) {
  const Messages silenced;
  const TempDir own;
  std::string file;
  const auto train = [&](TrainerOptions options, int64_t batch_size, const std::string& from = "") {
    Model model;
    model.epoch_end = [&](EpochEnd& end) {
      file = end.broadcast_state({{"path", (own.path() / "a.ckpt").string()}})
                 .get<std::string>("path");
    };
    torch::nn::BatchNorm1d norm = model.register_module("norm", torch::nn::BatchNorm1d(4));
    model.configure = [&](Optimizers& all) {
      all.add<torch::optim::AdamW>(model.parameters(), 0.01);
    };
    model.training = [&](const Batch& batch, Step& /*step*/) {
      return torch::mse_loss(model.forward(norm(batch[0].tensor())), batch[1].tensor());
    };
    options.accumulate_grad_batches = 2;
    options.gradient_clip_val = 0.1;
    options.on_non_finite = NonFinite::skip;
    options.sync_batchnorm = true;
    Trainer trainer(options);
    trainer.fit(model, regression_loader(24, {.batch_size = batch_size}), {.ckpt_path = from});
    if (options.max_epochs == 1) trainer.save_checkpoint(model, file);
    return weights_of(model).cpu();
  };
  const Tensor alone = train(quiet({.accelerator = Accelerator::cpu, .max_epochs = 2}), 4);
  const Tensor whole = train(on_ranks({.max_epochs = 2}), 2);
  EXPECT_LT(distance(whole, alone), 1e-4);
  train(on_ranks({.max_epochs = 1}), 2);
  EXPECT_TRUE(train(on_ranks({.max_epochs = 2}), 2, std::string(file)).equal(whole));
}

TEST(RanksOnGpus, ClipGradientsWhoseNormOverflowsTheirType) {
  for (const auto& [type, size] : {std::pair{torch::kFloat, 1e30}, {torch::kHalf, 2e4}}) {
    Model model;
    const Tensor weight = model.register_parameter("weight", torch::zeros(64, type));
    model.training = [&](const Batch& /*batch*/, Step& /*step*/) {
      return weight.to(torch::kFloat).sum() * size;
    };
    Trainer(on_ranks({.gradient_clip_val = 1, .max_steps = 1}))
        .fit(model, regression_loader(2, {}));
    EXPECT_LT(distance(weight.cpu().to(torch::kFloat), torch::full(64, -0.0125)), 1e-4) << type;
  }
}

TEST(RanksOnGpus, ClipComplexGradients) {
  Model model;
  const Tensor weight = model.register_parameter("weight", torch::zeros(25, torch::kComplexFloat));
  model.training = [&](const Batch& /*batch*/, Step& /*step*/) {
    return (3 * torch::real(weight).sum()) + (4 * torch::imag(weight.conj()).sum());
  };
  Trainer(on_ranks({.gradient_clip_val = 5, .max_steps = 1})).fit(model, regression_loader(2, {}));
  // The norm was 25.
  EXPECT_LT(
      distance(torch::view_as_real(weight.cpu()), torch::tensor({-0.06, 0.08}).repeat({25, 1})),
      1e-6);
}

TEST(RanksOnGpus, ReduceATensorThatOneOfThemStillHoldsOnTheHost) {
  Model model;
  model.epoch_end = [](EpochEnd& end) {
    const Tensor own = end.rank() == 0 ? torch::zeros({}) : torch::full({}, 5.0, end.device());
    const Tensor sum = end.all_reduce(own, Reduce::sum);
    EXPECT_EQ(sum.device(), own.device());
    EXPECT_EQ(sum.item<double>(), 5);
  };
  Trainer(on_ranks({.max_epochs = 1})).fit(model, regression_loader(4, {.batch_size = 2}));
}

TEST(RanksOnGpus, DrawAlikeAfterARun) {
  Model model;
  model.dropout->options.p(0.5);
  Trainer(on_ranks({.max_epochs = 1})).fit(model, regression_loader(4, {.batch_size = 2}));
  const Tensor drawn = torch::rand(8, torch::Device(fmt::format("cuda:{}", own_rank())));
  model.epoch_end = [&](EpochEnd& end) {
    EXPECT_TRUE(end.broadcast(drawn, 0).tensor().equal(drawn));
  };
  Trainer(on_ranks({.max_epochs = 1})).fit(model, regression_loader(4, {.batch_size = 2}));
}

TEST(RanksOnGpus, AllSkipWhatOneOfThemMustSkip) {
  const Messages silenced;
  for (const bool automatic : {true, false}) {
    const auto train = [&](Accelerator accelerator) {
      Model model({.automatic_optimization = automatic});
      model.configure = [&](Optimizers& all) {
        all.add<torch::optim::Adam>(model.parameters(), 0.01);
      };
      model.training = [&](const Batch& batch, Step& step) -> Output {
        Tensor loss = model.loss(batch) / 16;
        if (step.rank() == 1 && step.global_step() == 1) loss = loss + NAN;
        if (step.rank() == 0 && step.global_step() == 3) loss = loss * 1e4;
        step.set_loss_weight(batch[0].tensor().gt(0).sum());
        step.log("loss", loss, {.on_epoch = true, .on_step = false});
        if (automatic) return loss;
        step.backward(loss);
        step.optimizer_step();
        return {};
      };
      const FitResult result = Trainer(on_ranks({.accelerator = accelerator,
                                                 .max_epochs = 1,
                                                 .precision = Precision::float16_mixed}))
                                   .fit(model, regression_loader(21, {.batch_size = 2}));
      return std::pair(weights_of(model).cpu(), result.metrics()["loss"]);
    };
    const auto [on_gpu, loss_on_gpu] = train(Accelerator::cuda);
    const auto [on_cpu, loss_on_cpu] = train(Accelerator::cpu);
    EXPECT_LT(distance(on_gpu, on_cpu), 1e-4);
    EXPECT_NEAR(loss_on_gpu / loss_on_cpu, 1, 1e-3);
  }
}

TEST(RanksOnGpus, AllLeaveABadBatchOutOfGatheredGradientsAndAveragedWeights) {
  const Messages silenced;
  const auto train = [&](Accelerator accelerator) {
    Model model({.automatic_optimization = false});
    model.training = [&](const Batch& batch, Step& step) {
      const bool is_bad = step.rank() == 1 && step.batch_idx() == 4;
      step.backward(model.loss(batch) * (is_bad ? NAN : 1));
      if (step.batch_idx() % 3 == 2) step.optimizer_step();
      return Output();
    };
    Trainer trainer(
        on_ranks({.accelerator = accelerator, .max_epochs = 1, .on_non_finite = NonFinite::skip}));
    trainer.add_callback(WeightAveraging());
    trainer.fit(model, regression_loader(34, {.batch_size = 2}));
    return weights_of(model).cpu();
  };
  const Tensor on_gpu = train(Accelerator::cuda);
  EXPECT_LT(distance(on_gpu, train(Accelerator::cpu)), 1e-5);
}

TEST(RanksOnGpus, ResumeToTheSameBitsInAWindowThatIsSkipped) {
  const Messages silenced;
  const TempDir own;
  const auto train = [&](const std::string& from, int64_t stop_at) {
    Model model;
    model.configure = [&](Optimizers& all) {
      all.add<torch::optim::Adam>(model.parameters(), 0.01);
    };
    model.training = [&](const Batch& batch, Step& step) {
      const int64_t index = step.rank() == 1 ? step.batch_idx() : -1;
      return (model.loss(batch) * (index == 2 ? 1e4 : 0.0625)) + (index == 6 ? NAN : 0);
    };
    Trainer trainer(on_ranks(
        {.accumulate_grad_batches = 2, .max_epochs = 1, .precision = Precision::float16_mixed}));
    StopAfterBatch stop(trainer, own, stop_at);
    trainer.fit(model, regression_loader(48, {.batch_size = 2}), {},
                {.ckpt_path = from, .stop_token = stop.source.get_token()});
    return std::pair(weights_of(model).cpu(), stop.file);
  };
  const Tensor whole = train("", -1).first;
  for (const int64_t batch : {2, 3, 6})
    EXPECT_TRUE(train(train("", batch).second, -1).first.equal(whole)) << batch;
}

TEST(RanksOnGpus, ExchangeGradientsOfSeveralTypes) {
  const auto train = [](Accelerator accelerator) {
    Model model;
    const Tensor narrow = model.register_parameter("narrow", torch::ones(3, torch::kBFloat16));
    model.training = [&](const Batch& batch, Step& /*step*/) {
      return model.loss(batch) + narrow.to(torch::kFloat).sum();
    };
    Trainer(on_ranks({.accelerator = accelerator, .max_steps = 1}))
        .fit(model, regression_loader(4, {.batch_size = 2}));
    return weights_of(model).cpu();
  };
  const Tensor on_gpu = train(Accelerator::cuda);
  EXPECT_LT(distance(on_gpu, train(Accelerator::cpu)), 1e-5);
}

TEST(RanksOnGpus, ShareAndBackUpBuffersThatTheKernelsForListsRefuse) {
  const Tensor own = torch::full(3, own_rank() + 1);
  for (const NonFinite policy : {NonFinite::error, NonFinite::skip}) {
    Model model;
    const Tensor codes = model.register_buffer("codes", own.to(torch::kUInt32));
    const Tensor phases = model.register_buffer("phases", own.to(torch::kComplexFloat));
    model.training = [&](const Batch& batch, Step& step) {
      if (step.global_step() == 0) phases.set_data(phases.conj());
      return model.loss(batch);
    };
    Trainer(on_ranks({.max_epochs = 1, .on_non_finite = policy}))
        .fit(model, regression_loader(12, {.batch_size = 2}));
    EXPECT_TRUE(codes.cpu().to(torch::kLong).equal(torch::ones(3, torch::kLong)));
    EXPECT_TRUE(phases.cpu().equal(torch::ones(3, torch::kComplexFloat)));
  }
}

TEST(RanksOnGpus, AllStopUpdatingWhenOnesLossIsNotFinite) {
  Model model;
  model.training = [&](const Batch& batch, Step& step) {
    // It leaves the gradients finite.
    return model.loss(batch) + (step.global_step() == 2 && step.rank() == 1 ? NAN : 0);
  };
  Model good;
  Trainer(on_ranks({.max_steps = 2})).fit(good, regression_loader(24, {.batch_size = 2}));
  const Messages silenced;
  Trainer trainer(on_ranks({.max_epochs = 1}));
  Tensor latest;
  trainer.add_callback(Spy()).train_batch_end = [&](BatchEnd& /*end*/) {
    latest = weights_of(model);
  };
  // The job ends with it, so this test comes last.
  EXPECT_THAT(error_of([&] { trainer.fit(model, regression_loader(24, {.batch_size = 2})); }),
              Mentions("not finite at step 2"));
  // Sharded parameters do not outlive a failed run.
  if (on_ranks().sharding != Sharding::parameters) latest = weights_of(model);
  EXPECT_TRUE(latest.cpu().equal(weights_of(good).cpu()));
}

}  // namespace
