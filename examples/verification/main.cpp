// A sequence classifier with a silent bug, the warning that fit gives for it, and the mended model.
#include <fulgur/fulgur.h>

#include <iostream>

namespace {

struct Classifier : fulgur::Module {
  explicit Classifier(bool batch_first)
      : lstm(register_module(
            "lstm", torch::nn::LSTM(torch::nn::LSTMOptions(4, 16).batch_first(batch_first)))) {}

  fulgur::Output training_step(const fulgur::Batch& batch, fulgur::Step& /*step*/) override {
    auto [x, y] = batch.tensors<2>();
    const torch::Tensor last_step = std::get<0>(lstm(x)).select(1, -1);
    return torch::nn::functional::cross_entropy(head(last_step), y);
  }
  void configure_optimizers(fulgur::Optimizers& optimizers) override {
    optimizers.add<torch::optim::Adam>(parameters(), 1e-2);
  }

  torch::nn::LSTM lstm;
  torch::nn::Linear head = register_module("head", torch::nn::Linear(16, 2));
};

}  // namespace

int main() {
  fulgur::seed_everything(0);
  const torch::Tensor x = torch::randn({256, 10, 4});  // [sample, time, feature]
  const torch::Tensor y = (x.sum({1, 2}) > 0).to(torch::kLong);

  // Every shape fits and the model trains, but its LSTM runs from sample to sample.
  Classifier faulty(/*batch_first=*/false);
  fulgur::Trainer trainer({.enable_logging = false,
                           .enable_model_summary = false,
                           .enable_progress_bar = false,
                           .max_epochs = 1});
  trainer.fit(faulty, fulgur::DataLoader(fulgur::TensorDataset({x, y}), {.batch_size = 32}));

  // The same checks without a Trainer, as a unit test would run them.
  Classifier mended(/*batch_first=*/true);
  const fulgur::Report report =
      fulgur::verify(mended, fulgur::list({x.slice(0, 0, 32), y.slice(0, 0, 32)}));
  std::cout << "\nWith batch_first: " << report.to_string() << '\n';
  return report.ok() && !trainer.verification().ok() ? 0 : 1;
}
