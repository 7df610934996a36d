#include "support/models.h"
#include "support/support.h"

namespace {

using namespace fulgur;
using namespace support;

using MakeOptimizer = std::function<std::shared_ptr<torch::optim::Optimizer>(Model&)>;

template <class Optimizer, class Options>
MakeOptimizer make(Options options) {
  return [=](Model& model) { return std::make_shared<Optimizer>(model.parameters(), options); };
}

std::vector<MakeOptimizer> optimizers() {
  using namespace torch::optim;
  return {make<SGD>(SGDOptions(0.1).momentum(0.9).weight_decay(0.01)),
          make<Adam>(AdamOptions(0.01)), make<AdamW>(AdamWOptions(0.01).amsgrad(true)),
          make<RMSprop>(RMSpropOptions(0.01)), make<Adagrad>(AdagradOptions(0.1))};
}

torch::Tensor by_hand(const MakeOptimizer& make_optimizer, const DataLoader& loader,
                      const std::function<void(Model&)>& clip) {
  seed_everything(3);
  Model model;
  model.dropout->options.p(0.25);
  const auto optimizer = make_optimizer(model);
  for (int epoch = 0; epoch < 3; ++epoch) {
    for (const Batch& batch : loader.epoch(epoch)) {
      optimizer->zero_grad();
      model.loss(batch).backward();
      clip(model);
      optimizer->step();
    }
  }
  return weights_of(model);
}

torch::Tensor by_trainer(const MakeOptimizer& make_optimizer, const DataLoader& loader,
                         TrainerOptions options) {
  seed_everything(3);
  Model model;
  model.dropout->options.p(0.25);
  model.configure = [&](Optimizers& all) { all.add(make_optimizer(model)); };
  options.fused_optimizers = false;
  options.max_epochs = 3;
  Trainer(quiet(options)).fit(model, loader, regression_loader(5, {}));
  return weights_of(model);
}

TEST(HandWrittenLoop, HasTheSameBits) {
  const DataLoader loader = regression_loader(22, {.batch_size = 4, .shuffle = true});
  for (const auto& optimizer : optimizers()) {
    EXPECT_TRUE(by_trainer(optimizer, loader, {}).equal(by_hand(optimizer, loader, [](Model&) {})));
  }
}

TEST(HandWrittenLoop, HasTheSameBitsWithClipping) {
  const DataLoader loader = regression_loader(22, {.batch_size = 4});
  const MakeOptimizer sgd = optimizers().front();
  const torch::Tensor by_norm = by_hand(sgd, loader, [](Model& model) {
    torch::nn::utils::clip_grad_norm_(model.parameters(), 0.7);
  });
  const torch::Tensor by_value = by_hand(sgd, loader, [](Model& model) {
    torch::nn::utils::clip_grad_value_(model.parameters(), 0.1);
  });

  EXPECT_TRUE(by_trainer(sgd, loader, {.gradient_clip_val = 0.7}).equal(by_norm));
  EXPECT_TRUE(by_trainer(sgd, loader,
                         {.gradient_clip_algorithm = GradientClip::value, .gradient_clip_val = 0.1})
                  .equal(by_value));
  EXPECT_FALSE(by_trainer(sgd, loader, {}).equal(by_norm));
}

}  // namespace
