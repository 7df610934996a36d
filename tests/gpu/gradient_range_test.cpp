// Gradients, and numbers that scale them, near the limits of their types.
#include "support/models.h"
#include "support/support.h"

namespace {

using namespace fulgur;
using namespace support;
using torch::Tensor;

TEST(NarrowGradients, AreNotDividedByARoundedNumber) {
  const auto gradient = [](torch::Dtype type, Precision precision, double second_weight) {
    Model model;
    const Tensor narrow = model.register_parameter("narrow", torch::ones(2, type));
    model.training = [&](const Batch& /*batch*/, Step& step) {
      const double weight = step.batch_idx() == 0 ? 1 : second_weight;
      step.set_loss_weight(torch::full({}, weight, step.device()));
      return narrow.to(torch::kFloat).sum() * (step.batch_idx() == 0 ? 0.25 : 0);
    };
    Trainer trainer(quiet({.accumulate_grad_batches = 2, .max_steps = 1, .precision = precision}));
    double seen = NAN;
    trainer.add_callback(Spy()).before_optimizer_step = [&](OptimizerStep& /*step*/) {
      seen = narrow.grad()[0].item<double>();
    };
    trainer.fit(model, regression_loader(2, {}));
    return seen;
  };
  // Float16 cannot hold the first loss scale, nor bfloat16 the number 257.
  EXPECT_EQ(gradient(torch::kHalf, Precision::float16_mixed, 1), 0.125);
  EXPECT_EQ(gradient(torch::kBFloat16, Precision::float32, 256), at::BFloat16(0.25F / 257));
}

TEST(NarrowParameters, AreUpdatedBesideWideOnesAsInFloat32) {
  const Messages silenced;
  for (const bool adam : {false, true}) {
    const auto train = [&](torch::Dtype type, Accelerator accelerator) {
      Model model;
      const Tensor narrow = model.register_parameter("narrow", torch::linspace(1, 2, 100).to(type));
      model.configure = [&](Optimizers& all) {
        if (adam) all.add<torch::optim::AdamW>(model.parameters(), 0.1);
        if (!adam)
          all.add<torch::optim::SGD>(model.parameters(),
                                     torch::optim::SGDOptions(0.05).momentum(0.5));
      };
      model.training = [&](const Batch& batch, Step& step) {
        step.set_loss_weight(batch[0].tensor().gt(0).sum());
        const Tensor loss = model.loss(batch) + narrow.to(torch::kFloat).square().sum();
        return loss * (step.global_step() == 2 ? NAN : 1);
      };
      Trainer(quiet({.accelerator = accelerator,
                     .accumulate_grad_batches = 2,
                     .max_steps = 5,
                     .on_non_finite = NonFinite::skip}))
          .fit(model, regression_loader(40, {.batch_size = 4}));
      return weights_of(model).cpu();
    };
    const Tensor wide = train(torch::kFloat, Accelerator::cpu);
    EXPECT_LT(distance(train(torch::kHalf, Accelerator::cuda), wide), 4e-3) << adam;
    EXPECT_LT(distance(train(torch::kBFloat16, Accelerator::cuda), wide), 3e-2) << adam;
  }
}

TEST(HugeGradients, AreClippedThoughTheirNormOverflowsTheirType) {
  for (const auto& [type, size] : {std::pair{torch::kFloat, 1e30}, {torch::kHalf, 6e4}}) {
    Model model;
    const Tensor weight = model.register_parameter("weight", torch::zeros(4, type));
    model.training = [&](const Batch& /*batch*/, Step& /*step*/) {
      return weight.to(torch::kFloat).sum() * size;
    };
    Trainer(quiet({.gradient_clip_val = 1, .max_steps = 1})).fit(model, regression_loader(2, {}));
    EXPECT_NEAR(weight[0].item<double>(), -0.05, 1e-4) << type;
  }
}

}  // namespace
