// A character-level transformer with token throughput, accumulation, warm-up and an average of its
// weights: ./run example char_transformer [STEPS [TEXT_FILE]]
#include <fulgur/fulgur.h>

#include <format>
#include <fstream>
#include <iostream>

#include "transformer.h"

constexpr int64_t vocabulary = 256, context_length = 32;

struct LanguageModel : fulgur::Module {
  std::shared_ptr<Transformer> net =
      register_module("net", std::make_shared<Transformer>(vocabulary, context_length, 48));
  fulgur::Perplexity perplexity;

  fulgur::Output training_step(const fulgur::Batch& batch, fulgur::Step& step) override {
    auto [text, next] = batch.tensors<2>();
    auto loss = torch::cross_entropy_loss(net->forward(text).flatten(0, 1), next.flatten());
    step.count("tokens", next.numel());
    step.log("train_loss", loss, {.prog_bar = true});
    return loss;
  }

  fulgur::Output validation_step(const fulgur::Batch& batch, fulgur::Step& step) override {
    auto [text, next] = batch.tensors<2>();
    perplexity.update(net->forward(text), next);
    step.log("val_perplexity", perplexity, {.prog_bar = true});
    return {};
  }

  void configure_optimizers(fulgur::Optimizers& optimizers) override {
    optimizers.add<torch::optim::AdamW>(parameters(), 1e-2)
        .schedule(fulgur::Warmup({.total_iters = 20},
                                 fulgur::CosineAnnealingLR({.interval = fulgur::Interval::step})));
  }

  std::string continued(std::string text, int characters) {
    const torch::NoGradGuard no_grad;
    while (characters-- > 0) {
      auto tail =
          torch::tensor(std::vector<uint8_t>(text.begin(), text.end())).slice(0, -context_length);
      auto logits = net->forward(tail.to(torch::kLong).unsqueeze(0))[0][-1];
      text += static_cast<char>((2 * logits).softmax(0).multinomial(1).item<int64_t>());
    }
    return text;
  }
};

std::string made_up_text() {
  const auto one_of = [](std::vector<std::string> words) {
    return words[torch::randint(std::ssize(words), {}).item<int64_t>()];
  };
  std::string text;
  while (text.size() < 100'000) {
    text += one_of({"the old ", "a quiet ", "that young ", "every "});
    text += one_of({"heron ", "sailor ", "fox ", "baker "});
    text += one_of({"watches ", "follows ", "paints ", "forgets "});
    text += one_of({"the river. ", "a lantern. ", "the storm. ", "some bread. "});
  }
  return text;
}

fulgur::DataLoader windows_of(std::string_view text, bool shuffle) {
  auto rows = torch::tensor(std::vector<uint8_t>(text.begin(), text.end()))
                  .to(torch::kLong)
                  .unfold(0, context_length + 1, context_length);
  return fulgur::DataLoader(fulgur::TensorDataset({rows.slice(1, 0, -1), rows.slice(1, 1)}),
                            {.batch_size = 8, .shuffle = shuffle});
}

int main(int argc, char** argv) {
  fulgur::seed_everything(0);
  std::string text = made_up_text();
  if (argc > 2) {
    std::ifstream file(argv[2]);
    text.assign(std::istreambuf_iterator<char>(file), {});
  }
  if (text.size() < 1000) {
    std::cerr << "The text file cannot be read, or has under 1000 characters.\n";
    return 1;
  }
  const size_t split = text.size() * 19 / 20;

  LanguageModel model;
  fulgur::Trainer trainer({.accumulate_grad_batches = 2,
                           .gradient_clip_val = 1,
                           .log_every_n_steps = 5,
                           .max_steps = argc > 1 ? std::stoll(argv[1]) : 200,
                           .val_check_interval = 50});
  trainer.add_callback(fulgur::WeightAveraging({.decay = 0.9}));
  trainer.add_callback(fulgur::LearningRateMonitor());
  trainer.add_callback(fulgur::ThroughputMonitor());
  auto result = trainer.fit(model, windows_of(text.substr(0, split), /*shuffle=*/true),
                            windows_of(text.substr(split), /*shuffle=*/false));

  model.to(torch::kCPU);
  // As a message, since the sample could hold control characters, which messages escape.
  fulgur::send_message(fulgur::Severity::info, model.continued(text.substr(0, 8), 120));
  std::cout << std::format("Perplexity {:.2f}, at {:.0f} tokens a second\n",
                           result.metrics()["val_perplexity"],
                           result.throughput().per_second("tokens"));
}
