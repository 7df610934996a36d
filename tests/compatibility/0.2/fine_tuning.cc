// Frozen: see ../README.md. LoRA, freezing, files of only the trainable weights, and shards.
#include <fulgur/fulgur.h>

#include <fstream>

#include "../0.1/expect.inc"

using namespace fulgur;

torch::nn::Sequential pretrained() {
  torch::manual_seed(0);
  return torch::nn::Sequential(torch::nn::Linear(3, 256), torch::nn::Tanh(),
                               torch::nn::Linear(256, 256), torch::nn::Tanh(),
                               torch::nn::Linear(256, 1));
}

struct Tuned : Module {
  torch::nn::Sequential net = register_module("net", pretrained());

  Tuned() {
    add_lora(net, LoraOptions{.alpha = 4,
                              .dropout = 0.1,
                              .except = {"4"},
                              .fan_in_fan_out = false,
                              .rank = 2,
                              .targets = {"*"}});
    unfreeze(net, {"4"}, PatternOptions{.except = {"*.bias"}});
  }
  Output training_step(const Batch& batch, Step&) override {
    auto [x, y] = batch.tensors<2>();
    return torch::mse_loss(net->forward(x), y);
  }
  void configure_optimizers(Optimizers& optimizers) override {
    optimizers.add<torch::optim::Adam>(parameters(), 0.01);
  }
};

std::filesystem::path train(Tuned& model, int64_t epochs, const std::filesystem::path& from = {}) {
  seed_everything(0);
  const torch::Tensor x = torch::randn({16, 3});
  DataLoader data(TensorDataset({x, x.sum(1, true)}), {.batch_size = 4});
  Trainer trainer({.max_epochs = epochs, .save_trainable_only = true});
  trainer.add_callback(Freeze({.except = {"*.lora_A", "*.lora_B"}, .modules = {"net.0"}}));
  return trainer.fit(model, data, {.ckpt_path = from}).run_dir();
}

torch::Tensor outputs(torch::nn::Sequential net) {
  net->eval();
  return net->forward(torch::eye(3));
}

int main() {
  Tuned first, model, whole;
  EXPECT(model.named_parameters()["net.2.lora_A.weight"].requires_grad());
  EXPECT(!model.named_parameters()["net.2.weight"].requires_grad());
  const auto run = train(model, 2, train(first, 1));
  train(whole, 2);
  const torch::Tensor expected = outputs(model.net);
  EXPECT(outputs(whole.net).equal(expected) && !outputs(pretrained()).equal(expected));
  EXPECT(std::filesystem::file_size(run / "checkpoints/last.ckpt") < 64'000);

  save_weights(model, "part.safetensors",
               SaveOptions{.frozen = {"net.4.bias"}, .trainable_only = true});
  for (const std::filesystem::path& source : {run, std::filesystem::path("part.safetensors")}) {
    Tuned loaded;
    EXPECT(load_weights(loaded, source).ok() && outputs(loaded.net).equal(expected));
    loaded.named_parameters()["net.2.weight"].detach().add_(1);
    EXPECT(is_refused([&] { load_weights(loaded, source); }));
    EXPECT(load_weights(loaded, source, {.check_base = false}).ok());
  }

  save_lora(model.net, "adapter");
  EXPECT(std::filesystem::exists("adapter/adapter_config.json"));
  torch::nn::Sequential merged = pretrained();
  load_lora(*merged, "adapter");
  EXPECT(outputs(merged).equal(expected));
  merge_lora(merged);
  EXPECT(merged->parameters().size() == 6 && outputs(merged).allclose(expected, 1e-4, 1e-4));

  save_weights(merged, "shards/one.safetensors");
  std::ofstream("shards/model.safetensors.index.json")
      << R"({"weight_map": {"0.weight": "one.safetensors"}})";
  torch::nn::Sequential body(torch::nn::Linear(3, 256), torch::nn::Tanh(),
                             torch::nn::Linear(256, 7));
  EXPECT(is_refused([&] { load_weights(body, "shards", {.ignore = {"2"}}); }));
  EXPECT(load_weights(body, "shards", {.ignore = {"2", "4.*"}}).ok());
  EXPECT(body->parameters()[0].equal(merged->parameters()[0]));

  freeze(body, {"*"}, {.except = {"2"}});
  EXPECT(!body->parameters()[0].requires_grad() && body->parameters()[2].requires_grad());
}
