// Saves and loads 100 M parameters with Adam's state; started by saving_stall.py.
// Usage: bench_saving save|load REPEATS. It prints lines of a name and a number.
#include <fulgur/fulgur.h>

#include <cstring>
#include <iostream>

#include "../step_timer.h"

namespace {

const std::filesystem::path file = "large.ckpt";

struct Large final : fulgur::Module {
  Large() : Module({.verifiable = false}) {
    for (int i = 0; i < 25; ++i) register_parameter(std::to_string(i), torch::rand({2000, 2000}));
  }
  fulgur::Output training_step(const fulgur::Batch& /*batch*/, fulgur::Step& /*step*/) override {
    torch::Tensor loss = torch::zeros({});
    for (const torch::Tensor& weight : parameters()) loss = loss + weight.sum();
    return loss;
  }
  void configure_optimizers(fulgur::Optimizers& optimizers) override {
    optimizers.add<torch::optim::Adam>(parameters());
  }
};

/// Asks for a checkpoint after each step, and times the gap until the next one begins.
struct Stopwatch final : fulgur::Callback {
  void on_train_batch_end(fulgur::BatchEnd& end) override {
    if (end.global_step() == end.max_steps()) return;
    std::filesystem::remove(file);
    end.request_checkpoint(file);
    asked_at = bench::now();
  }
  void on_train_batch_start(fulgur::BatchContext& batch) override {
    if (batch.global_step() == 0) return;
    std::cout << "stall " << bench::now() - asked_at << '\n';
    while (!std::filesystem::exists(file))
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
    std::cout << "written " << bench::now() - asked_at << '\n';

    const torch::Tensor from = torch::ones(300'000'000);
    const torch::Tensor to = torch::zeros_like(from);
    const double began = bench::now();
    std::memcpy(to.mutable_data_ptr(), from.const_data_ptr(), from.nbytes());
    std::cout << "copy " << bench::now() - began << '\n';
  }
  double asked_at = 0;
};

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> words(argv + 1, argv + argc);
  const bool saves = words.at(0) == "save";
  const double before = bench::megabytes("VmRSS");
  Large model;
  fulgur::Trainer trainer({.enable_checkpointing = false,
                           .enable_logging = false,
                           .enable_model_summary = false,
                           .enable_progress_bar = false,
                           .max_steps = saves ? std::stoi(words.at(1)) + 1 : 1});
  if (saves) trainer.add_callback(Stopwatch());
  trainer.fit(model, fulgur::DataLoader(fulgur::TensorDataset({torch::zeros(100)})),
              {.ckpt_path = saves ? "" : file});
  if (!saves) std::cout << "load_peak_mb " << bench::megabytes("VmHWM") - before << '\n';
}
