// Ranks on GPUs keep their loss weights there, and must end where ranks on the CPU do.
#include "gpu_ranks/stop_after_batch.h"
#include "ranks/ranks.h"
#include "support/models.h"

namespace {

using namespace fulgur;
using namespace support;
using torch::Tensor;

/// Autocast leaves all its operators in float32, so that the devices agree closely.
struct Tokens final : Module {
  Tokens(ModuleOptions options, int64_t large_size) : Module(options) {
    large = register_parameter("large", torch::zeros(large_size));
  }

  void configure_optimizers(Optimizers& all) override {
    all.add<torch::optim::SGD>(parameters(), torch::optim::SGDOptions(0.05).momentum(0.9));
  }

  Output training_step(const Batch& batch, Step& step) override {
    const auto [x, y] = batch.tensors<2>();
    const int64_t index = step.batch_idx();
    // One rank has no tokens, or neither has any for a whole window.
    const bool is_empty = index == 2 + step.rank() || index == 6 || index == 7;
    const Tensor counts = x.gt(is_empty ? 100 : -0.5);
    const Tensor errors = ((norm(x) * a) + large.narrow(0, 0, 4) - y).square() * counts / 8;
    const bool averages = module_options().loss_reduction == LossReduction::mean;
    Tensor loss = averages ? errors.sum() / counts.sum() : errors.sum() / 8;
    if (has_nan && index == 4 && step.rank() == 1) loss = loss * NAN;
    // The host knows the weights of a few batches.
    const bool is_known = index == 9 || (index % 5 == 0 && step.rank() == 0);
    is_known ? step.set_loss_weight(5) : step.set_loss_weight(counts.sum());
    step.log("loss", loss, {.on_epoch = true, .on_step = false});
    if (module_options().automatic_optimization) return loss;
    step.backward(loss);
    if (index % manual_window == manual_window - 1) step.optimizer_step();
    return {};
  }

  Tensor a = register_parameter("a", torch::linspace(-1, 1, 4));
  Tensor large;  ///< It can fill a bucket, which then leaves with the later ones during the
                 ///< backward pass.
  torch::nn::BatchNorm1d norm = register_module("norm", torch::nn::BatchNorm1d(4));
  int64_t manual_window = 1;
  bool has_nan = false;
};

/// In the last round only rank 0 has a batch.
Tensor outcome_of(Tokens& model, Trainer& trainer, const RunOptions& run = {}) {
  const FitResult result = trainer.fit(
      model, regression_loader(trainer.rank() == 0 ? 44 : 40, {.batch_size = 4, .shard = false}),
      {}, run);
  return torch::cat({weights_of(model).cpu(),
                     torch::tensor({result.metrics().get("loss").value_or(NAN)}, torch::kDouble)});
}

void expect_as_on_the_cpu(LossReduction reduction, TrainerOptions options, int64_t large_size = 4) {
  const Messages silenced;
  options.max_epochs = 1;
  for (const bool automatic : {true, false}) {
    for (const int window : {1, 2}) {
      const auto train = [&](Accelerator accelerator) {
        Tokens model({.automatic_optimization = automatic, .loss_reduction = reduction},
                     large_size);
        model.manual_window = window;
        model.has_nan =
            options.on_non_finite == NonFinite::skip || options.precision != Precision::float32;
        options.accelerator = accelerator;
        options.accumulate_grad_batches = automatic ? window : 1;
        Trainer trainer(on_ranks(options));
        return outcome_of(model, trainer);
      };
      EXPECT_LT(distance(train(Accelerator::cuda), train(Accelerator::cpu)), 1e-5)
          << "automatic " << automatic << ", window " << window;
    }
  }
}

TEST(LossWeightsOnGpus, GiveWhatTheCpusDo) {
  expect_as_on_the_cpu(LossReduction::mean, {});
  expect_as_on_the_cpu(LossReduction::sum, {});
}

TEST(LossWeightsOnGpus, GiveWhatTheCpusDoWhereStepsAreSkipped) {
  expect_as_on_the_cpu(LossReduction::mean, {.on_non_finite = NonFinite::skip});
}

TEST(LossWeightsOnGpus, GiveWhatTheCpusDoInFloat16WithABucketThatLeavesEarly) {
  expect_as_on_the_cpu(LossReduction::mean, {.precision = Precision::float16_mixed}, 1 << 21);
}

TEST(LossWeightsOnGpus, GiveWhatTheCpusDoWithSynchronizedBatchNorm) {
  const Messages silenced;
  const auto train = [](Accelerator accelerator) {
    Model model;
    torch::nn::BatchNorm1d norm = model.register_module("norm", torch::nn::BatchNorm1d(8));
    model.training = [&](const Batch& batch, Step& step) {
      const auto [x, y] = batch.tensors<2>();
      const Tensor counts = x.gt(step.batch_idx() == 1 + (3 * step.rank()) ? 100 : 0);
      step.set_loss_weight(counts.sum());
      return ((model.second(norm(model.first(x))) - y).square() * counts).sum() / counts.sum();
    };
    Trainer(on_ranks({.accelerator = accelerator,
                      .accumulate_grad_batches = 2,
                      .max_epochs = 1,
                      .sync_batchnorm = true}))
        .fit(model, regression_loader(48, {.batch_size = 4}));
    return weights_of(model).cpu();
  };
  EXPECT_LT(distance(train(Accelerator::cuda), train(Accelerator::cpu)), 1e-5);
}

TEST(LossWeightsOnGpus, ThatAreAllZeroCountATermAddedByHandOnce) {
  for (const int64_t window : {1, 2}) {
    const auto train = [&](const TrainerOptions& options) {
      Model model({.automatic_optimization = false});
      model.training = [&](const Batch& batch, Step& step) {
        const Tensor counts = batch[0].tensor().gt(step.batch_idx() == 2 ? 100 : -100);
        step.set_loss_weight(counts.sum());
        step.backward(model.loss(batch));
        model.first->weight.square().sum().backward();
        if ((step.batch_idx() + 1) % window == 0) step.optimizer_step();
        return Output();
      };
      Trainer trainer(options);
      trainer.fit(model, regression_loader(int64_t{24} * ranks(),
                                           {.batch_size = 6 * ranks() / trainer.world_size()}));
      return weights_of(model).cpu();
    };
    const Tensor alone = train(quiet({.accelerator = Accelerator::cpu, .max_epochs = 1}));
    for (const Accelerator accelerator : {Accelerator::cuda, Accelerator::cpu}) {
      EXPECT_LT(distance(train(on_ranks({.accelerator = accelerator, .max_epochs = 1})), alone),
                1e-5)
          << "window " << window << ", accelerator " << static_cast<int>(accelerator);
    }
  }
}

TEST(LossWeightsOnGpus, ResumeToTheSameBitsAfterAnyBatch) {
  const Messages silenced;
  const TempDir own;
  for (const bool automatic : {true, false}) {
    const auto train = [&](const std::string& from, int64_t stop_at) {
      Tokens model({.automatic_optimization = automatic}, 4);
      model.manual_window = 2;
      Trainer trainer(on_ranks({.accumulate_grad_batches = automatic ? 3 : 1,
                                .max_epochs = 1,
                                .precision = Precision::float16_mixed}));
      StopAfterBatch stop(trainer, own, stop_at);
      const Tensor outcome =
          outcome_of(model, trainer, {.ckpt_path = from, .stop_token = stop.source.get_token()});
      return std::pair(outcome, stop.file);
    };
    const Tensor whole = train("", -1).first;
    for (int64_t batch = 0; batch < 9; ++batch) {
      EXPECT_TRUE(train(train("", batch).second, -1).first.equal(whole))
          << "automatic " << automatic << ", stopped after batch " << batch;
    }
  }
}

}  // namespace
