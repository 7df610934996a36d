// Runs metric objects, a plateau schedule, freezing and averaging on two ranks, with a stop and a
// resume, and throws unless the results are those of one process.
#include <fulgur/fulgur.h>

#include <format>

using namespace fulgur;

namespace {

struct Ranked : Module {
  Ranked() {
    const torch::NoGradGuard no_grad;
    for (const auto& parameter : parameters())
      parameter.copy_(torch::arange(parameter.numel()).cos().view_as(parameter));
  }

  Output training_step(const Batch& batch, Step& step) override {
    auto [x, y] = batch.tensors<2>();
    const torch::Tensor logits = head(body(x)).squeeze(1);
    auroc.update(logits, y);
    late.update(logits, y);
    step.log("train_auroc", auroc);
    return torch::binary_cross_entropy_with_logits(logits, y);
  }

  // The loader has one sample, so rank 1 never gets here.
  Output validation_step(const Batch& batch, Step& step) override {
    error.update(head(body(batch[0].tensor())).squeeze(1), batch[1].tensor());
    step.log("val_error", error);
    return {};
  }

  void on_train_epoch_end(EpochEnd& end) override { end.log("late", late); }

  void configure_optimizers(Optimizers& optimizers) override {
    optimizers.add<torch::optim::SGD>(parameters(), 0.5)
        .schedule(ReduceLROnPlateau(
            {.factor = 0.5, .monitor = "val_error", .patience = 0, .threshold = 0.9}));
  }

  void save_state(State& state) const override { late.save_state(state); }
  void load_state(const State& state) override { late.load_state(state); }

  torch::nn::Linear body = register_module("body", torch::nn::Linear(3, 3));
  torch::nn::Linear head = register_module("head", torch::nn::Linear(3, 1));
  AUROC auroc{{.from_logits = true, .task = Task::binary}};
  MeanAbsoluteError error;
  MeanAbsoluteError late;
};

Metrics train(int ranks, const std::filesystem::path& resumed = {}) {
  const torch::Tensor x = torch::arange(36).view({12, 3}).square().sin();
  const torch::Tensor y = torch::arange(12).remainder(3).eq(0).to(torch::kFloat);
  Ranked model;
  Trainer trainer({.devices = ranks,
                   .enable_checkpointing = false,
                   .enable_logging = false,
                   .enable_model_summary = false,
                   .enable_progress_bar = false,
                   .max_epochs = 3});
  trainer.add_callback(Freeze({.modules = {"body"}, .until = 1}));
  trainer.add_callback(WeightAveraging({.decay = 0.5}));
  trainer.add_callback(LearningRateMonitor());
  trainer.add_callback(LambdaCallback({.on_train_batch_end = [&](BatchEnd& end) {
    if (ranks == 2 && end.global_step() == 9) end.request_checkpoint("ranks.ckpt");
  }}));
  return trainer
      .fit(model, DataLoader(TensorDataset({x, y}), {.batch_size = 4 / ranks}),
           DataLoader(TensorDataset({x.slice(0, 0, 1), y.slice(0, 0, 1)})), {.ckpt_path = resumed})
      .metrics();
}

}  // namespace

int main() {
  const Metrics together = train(2);
  // From just before the end of the last epoch, where no rank has met the metric objects.
  const Metrics resumed = train(2, "ranks.ckpt");
  const Metrics alone = train(1);
  if (alone["lr-SGD"] != 0.25) throw Error("the plateau schedule did not act");
  for (const Metrics& metrics : {together, resumed}) {
    for (const char* name : {"late", "lr-SGD", "train_auroc", "val_error"}) {
      if (!(std::abs(metrics[name] - alone[name]) < 1e-5))
        throw Error(
            std::format("{} is {} on two ranks, and {} on one", name, metrics[name], alone[name]));
    }
  }
}
