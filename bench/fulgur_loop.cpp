// Fulgur with its defaults on: the bar, the CSV logger, checkpoints and model checks.
#include <fulgur/fulgur.h>

#include "loops.h"

namespace bench {

namespace {

class Model final : public fulgur::Module {
 public:
  Model(const Job& job, StepTimer& timer)
      : network_(register_module("network", job.network)),
        learning_rate_(job.learning_rate),
        timer_(timer) {}

  fulgur::Output training_step(const fulgur::Batch& batch, fulgur::Step& step) override {
    if (!step.verifying()) timer_.tick();
    auto [x, y] = batch.tensors<2>();
    auto loss = network_->loss(x, y);
    step.log("train_loss", loss, {.prog_bar = true});
    return loss;
  }

  void configure_optimizers(fulgur::Optimizers& optimizers) override {
    optimizers.add<torch::optim::Adam>(parameters(), learning_rate_);
  }

 private:
  std::shared_ptr<Network> network_;
  double learning_rate_;
  StepTimer& timer_;
};

fulgur::DataLoader shuffled(fulgur::TensorDataset dataset, int64_t batch_size) {
  fulgur::seed_everything(0);
  return fulgur::DataLoader(std::move(dataset), {.batch_size = batch_size, .shuffle = true});
}

}  // namespace

torch::Tensor shuffled_order(const Job& job, int64_t steps) {
  const int64_t rows = job.x.size(0);
  const fulgur::DataLoader loader = shuffled({torch::arange(rows)}, job.batch_size);
  std::vector<torch::Tensor> batches;
  for (int64_t epoch = 0; std::ssize(batches) < steps; ++epoch) {
    for (const fulgur::Batch& batch : loader.epoch(epoch)) batches.push_back(batch[0].tensor());
  }
  return torch::cat(batches).view({-1, rows});
}

void train_with_fulgur(const Job& job, StepTimer& timer) {
  Model model(job, timer);
  fulgur::Trainer trainer(
      {.channels_last = job.channels_last, .devices = job.devices, .max_steps = timer.total_steps});
  trainer.fit(model, shuffled({job.x, job.y}, job.batch_size));
}

}  // namespace bench
