// A shared loss and checkpointed activations give one process's result on several ranks.
#include "fulgur/step/activation_checkpointing.h"
#include "ranks/ranks.h"
#include "support/models.h"

namespace {

using namespace fulgur;
using namespace support;

TEST(SharedLossRanks, TrainAsOneProcess) {
  const auto train = [](bool together, bool automatic, int64_t samples) {
    Model model({.automatic_optimization = automatic});
    // It fills a bucket, which thus leaves during the backward pass.
    const torch::Tensor large = model.second->register_parameter("large", torch::zeros({1 << 21}));
    model.configure = [&](Optimizers& all) {
      all.add<torch::optim::SGD>(model.second->parameters(), 0.1);
      all.add<torch::optim::Adam>(all.remaining_parameters(), 0.01);
      all.share_loss();
    };
    const auto forward = [&](const torch::Tensor& x) { return model.forward(x) + large[0]; };
    model.training = [&](const Batch& batch, Step& step) {
      auto [x, y] = batch.tensors<2>();
      const torch::Tensor loss =
          torch::mse_loss(together ? checkpoint_activations(forward, x) : forward(x), y);
      if (!automatic) {
        step.backward(loss);
        if (step.batch_idx() % 2 == 1) step.optimizer_step();
      }
      return loss;
    };
    const TrainerOptions options{
        .accumulate_grad_batches = automatic ? 2 : 1, .gradient_clip_val = 0.3, .max_epochs = 1};
    Trainer(together ? on_ranks(options) : quiet(options))
        .fit(model, regression_loader(samples, {.batch_size = together ? 2 : 2 * ranks()}));
    return weights_of(model);
  };
  for (const bool automatic : {true, false}) {
    // The last batch is uneven, or leaves all ranks but one out.
    for (const int64_t samples : {(7 * ranks()) + 1, (6 * ranks()) + 1})
      EXPECT_LT(distance(train(true, automatic, samples), train(false, automatic, samples)), 2e-5);
  }
}

}  // namespace
