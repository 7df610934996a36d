// Usage: tracked_run FOLDER [MLFLOW_URI]. Logs known values from a fit that fails at step 8, is
// resumed from step 5, and is followed by a test. With a URI, a fit that fails comes last.
#include <fulgur/fulgur.h>
#include <fulgur/loggers/mlflow_logger.h>

#include <cmath>
#include <iostream>

using namespace fulgur;

namespace {

struct Crash {};

struct Tracked : Module {
  Tracked() {
    State many;
    for (int i = 0; i < 130; ++i) many.set(std::to_string(i), i);
    save_hyperparameters({{"lr", 0.5},
                          {"name", "größe: \"x\"\u2028\x85"},
                          {"on", true},
                          {"layers", list({4, 2})},
                          {"long", std::string(7000, 'x')},
                          {"many", many}});
  }

  Output training_step(const Batch& /*batch*/, Step& step) override {
    if (step.global_step() == crash_at) throw Crash();
    step.log("square", step.global_step() * step.global_step());
    if (step.global_step() == 0) {
      for (int i = 0; i < 1200; ++i) step.log("wide/" + std::to_string(i), i);
      step.log("=<b>&größe", 1);
      step.log("not_a_number", NAN);
    }
    if (step.global_step() == 1) step.log("../refused", 1);
    return weight.sum();
  }

  Output test_step(const Batch& /*batch*/, Step& step) override {
    step.log("tested", 0.25);
    return {};
  }

  void configure_optimizers(Optimizers& optimizers) override {
    optimizers.add<torch::optim::SGD>(parameters(), 0.5);
  }

  torch::Tensor weight = register_parameter("weight", torch::zeros(1));
  int64_t crash_at = 8;
};

void log_media(TensorBoardLogger& board, const Context& context) {
  board.log_image(context, "colour",
                  (torch::arange(3 * 160 * 150) % 251).view({3, 160, 150}).to(torch::kByte));
  board.log_image(context, "grid", torch::tensor({1.0, 0.2, 7.0}).view({3, 1, 1, 1}));
  board.log_histogram(context, "spread", torch::cat({torch::arange(300.0), torch::tensor({NAN})}));
  board.log_text(context, "note", "größe **bold**");
}

void fit_until_crash(Trainer& trainer, Tracked& model, const DataLoader& loader) {
  try {
    trainer.fit(model, loader);
  } catch (const Crash&) {
    std::cerr << "crashed, as planned\n";
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 2) return 2;
  const DataLoader loader(TensorDataset({torch::zeros(10)}));
  const auto make_trainer = [&](int64_t epochs) {
    Trainer trainer({.default_root_dir = argv[1],
                     .enable_model_summary = false,
                     .enable_progress_bar = false,
                     .log_every_n_steps = 1,
                     .max_epochs = epochs,
                     .verify = Verify::off});
    trainer.add_callback(ModelCheckpoint({.every_n_train_steps = 5}));
    auto& board = trainer.add_logger(TensorBoardLogger());
    trainer.add_callback(
        LambdaCallback({.on_train_end = [&board](Context& end) { log_media(board, end); }}));
    if (argc > 2) {
      trainer.add_logger(MLflowLogger({.experiment_name = "a & b",
                                       .flush_timeout = std::chrono::seconds(120),
                                       .run_name = "tracked",
                                       .tags = {{"team", "vision"}},
                                       .tracking_uri = argv[2]}));
    }
    return trainer;
  };

  Tracked model;
  Trainer first = make_trainer(1);
  fit_until_crash(first, model, loader);
  model.crash_at = -1;
  Trainer second = make_trainer(1);
  std::cout << second.fit(model, loader, {.ckpt_path = "last"}).run_dir().string();
  second.test(model, loader);
  model.crash_at = 0;
  if (argc > 2) fit_until_crash(second, model, loader);
}
