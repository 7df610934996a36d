// Frozen: see ../README.md. The command line, with its flags and a config file.
#include <fulgur/cli.h>
#include <fulgur/fulgur.h>

#include <fstream>

#include "expect.inc"

/// The loss is the weight itself, so that each step of SGD lowers it by the rate.
struct Slope : fulgur::Module {
  explicit Slope(double rate) : rate(rate) {}
  fulgur::Output training_step(const fulgur::Batch&, fulgur::Step&) override { return weight * 1; }
  fulgur::Output validation_step(const fulgur::Batch&, fulgur::Step& step) override {
    step.log("weight", weight);
    return {};
  }
  fulgur::Output predict_step(const fulgur::Batch& batch, fulgur::Step&) override {
    return weight * batch[0].tensor();
  }
  void configure_optimizers(fulgur::Optimizers& optimizers) override {
    optimizers.add<torch::optim::SGD>(parameters(), rate);
  }
  torch::Tensor weight = register_parameter("weight", torch::zeros({}));
  double rate;
};

struct Ones : fulgur::DataModule {
  fulgur::DataLoader train_dataloader() override {
    return fulgur::DataLoader(fulgur::TensorDataset({torch::ones(4)}), {.batch_size = 2});
  }
  fulgur::Loaders val_dataloader() override { return train_dataloader(); }
  fulgur::DataLoader predict_dataloader() override { return train_dataloader(); }
};

struct Outcome {
  int status = -1;
  double rate = 1;
  std::string mood = "calm";
  uint64_t seed = 0;
  double weight = 0;
  double prediction = 0;
};

Outcome run(std::vector<const char*> words) {
  words.insert(words.begin(), "slope");
  Outcome outcome;
  const fulgur::CliOptions options{
      .description = "Slides down a slope.",
      .flags = {{"rate", outcome.rate, "The learning rate", {.min = 0}},
                {"mood", outcome.mood, "How it ends", {.choices = {"calm", "angry", "picky"}}}},
      .seed = 5,
      .trainer = {.max_epochs = 1, .verify = fulgur::Verify::off}};
  outcome.status = fulgur::run_cli(
      static_cast<int>(words.size()), words.data(), options, [&](fulgur::Command& command) {
        if (outcome.mood == "angry") throw std::runtime_error("angry");
        if (outcome.mood == "picky") throw fulgur::UsageError("picky");
        EXPECT(command.stage() == fulgur::Stage::fit || !command.checkpoint().empty());
        Slope model(outcome.rate);
        Ones data;
        command.trainer().add_callback(fulgur::LearningRateMonitor());
        command.run(model, data, [&](const std::vector<fulgur::Output>& batches) {
          outcome.prediction = batches.at(1).tensor()[0].item<double>();
        });
        outcome.seed = command.seed();
        outcome.weight = model.weight.item<double>();
      });
  return outcome;
}

int main() {
  const Outcome plain = run({"fit", "--default_root_dir", "plain"});
  EXPECT(plain.status == 0 && plain.seed == 5 && plain.weight == -2);

  std::ofstream("settings.yaml") << "rate: 0.5\nmax_epochs: 2\nseed: 9\n";
  const Outcome fitted = run({"fit", "--config", "settings.yaml", "--max_epochs", "3"});
  EXPECT(fitted.status == 0 && fitted.seed == 9 && fitted.weight == -3);

  const Outcome validated = run({"validate", "--ckpt_path", "last", "--json"});
  EXPECT(validated.status == 0 && validated.rate == 0.5 && validated.weight == -3);
  EXPECT(run({"predict", "--ckpt_path", "best"}).prediction == -3);
  EXPECT(run({"fit", "--ckpt_path", "last", "--max_epochs", "4"}).weight == -4);

  const Outcome printed = run({"fit", "--print_config"});
  EXPECT(printed.status == 0 && printed.weight == 0 && run({"--help"}).status == 0);
  EXPECT(run({"fit", "--mood", "angry"}).status == 1 &&
         run({"fit", "--mood", "picky"}).status == 2);
  EXPECT(run({"fit", "--rate", "-1"}).status == 2 && run({"fit", "--max_epoch", "1"}).status == 2);
}
