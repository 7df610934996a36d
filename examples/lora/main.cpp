// Fine-tunes distilgpt2 with LoRA, on the text that prepare.py has tokenized:
//   ./run --environment transformers python examples/lora/prepare.py [TEXT_FILE...]
//   ./run example lora [STEPS [FOLDER]]
#include <fulgur/fulgur.h>
#include <fulgur/io.h>

#include <format>
#include <iostream>

struct LanguageModel : fulgur::Module {
  fulgur::ExportedModule net;
  fulgur::Perplexity perplexity;

  explicit LanguageModel(const std::filesystem::path& archive)
      : net(register_module("net", fulgur::load_exported(archive))) {
    fulgur::add_lora(net, {.alpha = 16, .dropout = 0.05, .rank = 8, .targets = {"*.c_attn"}});
  }

  fulgur::Output training_step(const fulgur::Batch& batch, fulgur::Step& step) override {
    auto [text, next] = batch.tensors<2>();
    auto loss = torch::cross_entropy_loss(net(text).flatten(0, 1), next.flatten());
    step.log("train_loss", loss, {.prog_bar = true});
    return loss;
  }

  fulgur::Output validation_step(const fulgur::Batch& batch, fulgur::Step& step) override {
    auto [text, next] = batch.tensors<2>();
    perplexity.update(net(text), next);
    step.log("val_perplexity", perplexity, {.prog_bar = true});
    return {};
  }

  void configure_optimizers(fulgur::Optimizers& optimizers) override {
    optimizers.add<torch::optim::AdamW>(parameters(), 3e-3)
        .schedule(fulgur::CosineAnnealingLR({.interval = fulgur::Interval::step}));
  }
};

fulgur::DataLoader loader(const torch::Tensor& rows, bool shuffle) {
  return fulgur::DataLoader(fulgur::TensorDataset({rows.slice(1, 0, -1), rows.slice(1, 1)}),
                            {.batch_size = 4, .shuffle = shuffle});
}

int main(int argc, char** argv) try {
  const int64_t steps = argc > 1 ? std::stoll(argv[1]) : 100;
  const std::filesystem::path folder = argc > 2 ? argv[2] : "build/lora";
  if (!exists(folder / "tokens.npy"))
    throw std::runtime_error(folder.string() +
                             " has no tokens; run examples/lora/prepare.py first");
  fulgur::seed_everything(0);

  auto rows = fulgur::read_npy(folder / "tokens.npy");
  rows = rows.index({torch::randperm(rows.size(0))});
  const int64_t held_out = std::min<int64_t>(rows.size(0) / 10, 32);
  auto train = loader(rows.slice(0, held_out), /*shuffle=*/true);
  auto validation = loader(rows.slice(0, 0, held_out), /*shuffle=*/false);

  LanguageModel model(folder / "distilgpt2.pt2");
  fulgur::Trainer trainer({.gradient_clip_val = 1,
                           .log_every_n_steps = 10,
                           .max_steps = steps,
                           .save_trainable_only = true});
  const double before = trainer.validate(model, validation)["val_perplexity"];
  auto result = trainer.fit(model, train, validation);

  auto adapter = result.run_dir() / "adapter";
  fulgur::save_lora(model.net, adapter);
  std::cout << std::format(
      "Validation perplexity went from {:.1f} to {:.1f}\nAdapter for PEFT: {}\n", before,
      result.metrics()["val_perplexity"], adapter.string());
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
