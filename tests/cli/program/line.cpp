#include "cli/program/line.h"

#include <csignal>
#include <fstream>
#include <iostream>

#include "fulgur/cli.h"
#include "fulgur/fulgur.h"

namespace {

struct LineFlags {
  std::filesystem::path data;
  double lr = 0.05;
  int width = 4;
  std::string mishap;
  std::filesystem::path output;
};

struct Line : fulgur::Module {
  explicit Line(const LineFlags& given)
      : flags(given),
        net(register_module(
            "net", torch::nn::Sequential(torch::nn::Linear(1, flags.width), torch::nn::Dropout(0.1),
                                         torch::nn::Linear(flags.width, 1)))) {
    save_hyperparameters({{"lr", flags.lr}, {"width", flags.width}});
  }

  torch::Tensor loss(const fulgur::Batch& batch) {
    return torch::mse_loss(net->forward(batch[0].tensor()), batch[1].tensor());
  }
  void configure_optimizers(fulgur::Optimizers& optimizers) override {
    optimizers.add<torch::optim::SGD>(parameters(), flags.lr);
  }
  fulgur::Output training_step(const fulgur::Batch& batch, fulgur::Step& step) override {
    if (step.global_step() == 3 && step.rank() == step.world_size() - 1) {
      if (flags.mishap == "shapes") torch::mm(torch::ones({2, 3}), torch::ones({2, 3}));
      if (flags.mishap == "signal") std::raise(SIGTERM);
    }
    return loss(batch);
  }
  fulgur::Output validation_step(const fulgur::Batch& batch, fulgur::Step& step) override {
    step.log("val_loss", loss(batch));
    // Lowest in the second epoch, so that the best checkpoint is not the last.
    step.log("val_gap", std::abs(step.current_epoch() - 1));
    return {};
  }
  fulgur::Output test_step(const fulgur::Batch& batch, fulgur::Step& step) override {
    step.log("test_loss", loss(batch));
    step.log("undefined", NAN);
    return {};
  }
  fulgur::Output predict_step(const fulgur::Batch& batch, fulgur::Step& /*step*/) override {
    return net->forward(batch[0].tensor());
  }

  LineFlags flags;
  torch::nn::Sequential net;
};

/// Random points, so that they depend on the seed, on a line whose slope is in a file.
struct Points : fulgur::DataModule {
  explicit Points(const std::filesystem::path& file) {
    if (!(std::ifstream(file) >> slope)) throw fulgur::Error("no slope in " + file.string());
  }
  fulgur::DataLoader loader(bool shuffle) const {
    return fulgur::DataLoader(fulgur::TensorDataset({x, x * slope}),
                              {.batch_size = 4, .shuffle = shuffle});
  }
  fulgur::DataLoader train_dataloader() override { return loader(true); }
  fulgur::Loaders val_dataloader() override { return loader(false); }
  fulgur::Loaders test_dataloader() override { return loader(false); }
  fulgur::DataLoader predict_dataloader() override { return loader(false); }

  torch::Tensor x = torch::randn({16, 1});
  double slope = 0;
};

}  // namespace

int line_main(int argc, const char* const* argv) {
  using enum fulgur::Stage;
  LineFlags flags;
  return fulgur::run_cli(
      argc, argv,
      {.description = "Fits a line.",
       .flags = {{"data", flags.data, "A file with the slope", {.required_for = {fit, predict}}},
                 {"lr", flags.lr, "The learning rate", {.min = 0}},
                 {"width", flags.width, "Hidden units", {.min = 1}},
                 {"mishap", flags.mishap, "Goes wrong", {.choices = {"shapes", "signal", "usage"}}},
                 {"output", flags.output, "Takes the predictions"}},
       .trainer = {.max_epochs = 3}},
      [&](fulgur::Command& command) {
        if (flags.mishap == "usage") throw fulgur::UsageError("--mishap: as you wish");
        std::cout << "restoring \"" << command.checkpoint().filename().string() << "\"\n";
        Points points(flags.data);
        Line line(flags);
        command.trainer().add_callback(fulgur::ModelCheckpoint({.monitor = "val_gap"}));
        command.run(line, points, [&](const std::vector<fulgur::Output>& batches) {
          std::ofstream file(flags.output, std::ios::app);
          for (const fulgur::Output& batch : batches) file << batch.tensor().size(0) << '\n';
        });
      });
}
