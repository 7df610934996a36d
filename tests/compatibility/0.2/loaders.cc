// Frozen: see ../README.md. Batch samplers, the padding collate, and zipped and mixed loaders.
#include <fulgur/fulgur.h>

#include "../0.1/expect.inc"

using namespace fulgur;

const std::vector<int64_t> lengths{1, 5, 2, 8, 3, 3, 7, 2};

struct Sentences : Dataset {
  int64_t size() const override { return lengths.size(); }
  Tree get(int64_t index, Sample&) const override {
    auto ids = torch::full({lengths[index]}, index + 1);
    return dict({{"ids", ids}, {"labels", ids}, {"features", torch::ones({3})}});
  }
};

struct OneThenTheRest : BatchSampler {
  std::vector<std::vector<int64_t>> batches(int64_t size, Sample&) const override {
    std::vector<std::vector<int64_t>> all{{0}, {}};
    for (int64_t i = 1; i < size; ++i) all[1].push_back(i);
    return all;
  }
};

void pad_within_a_budget() {
  auto sampler = std::make_shared<TokenBatchSampler>(
      lengths, TokenBatchSamplerOptions{
                   .max_samples = 3, .max_tokens = 12, .multiple_of = 2, .shuffle = true});
  EXPECT(sampler->options().max_tokens == 12);
  const PadCollateOptions padding{.except = {"features"},
                                  .left = true,
                                  .mask = true,
                                  .multiple_of = 2,
                                  .value = 99,
                                  .values = {{"labels", -100}}};
  DataLoader loader(Sentences(), {.batch_sampler = sampler, .collate = pad_collate(padding)});
  int64_t batches = 0, tokens = 0;
  for (const Batch& batch : loader.epoch(0)) {
    auto ids = batch["ids"].tensor(), mask = batch["mask"].tensor();
    EXPECT(ids.numel() <= 12 && ids.size(0) <= 3 && ids.size(1) % 2 == 0);
    EXPECT(mask.equal(ids != 99) && mask.equal(batch["labels"].tensor() != -100));
    EXPECT(mask.select(1, -1).all().item<bool>() && batch["features"].tensor().size(1) == 3);
    tokens += mask.sum().item<int64_t>();
    ++batches;
  }
  EXPECT(tokens == 31 && loader.num_batches() == batches);
  EXPECT(pad_collate()({torch::ones({1}), torch::ones({2})}).tensor().sum().item<int>() == 3);
  EXPECT(is_refused([] { TokenBatchSampler(lengths, {.max_tokens = 7}); }));
}

DataLoader numbers(int64_t count, DataLoaderOptions options) {
  return DataLoader(TensorDataset({torch::arange(count, torch::kFloat).view({-1, 1})}), options);
}

/// Has a head for each named loader.
struct Tasks : Module {
  Output training_step(const Batch& batch, Step&) override {
    torch::Tensor loss = torch::zeros({});
    for (const std::string& name : batch.keys()) {
      auto x = batch[name][0].tensor() / 10;
      loss = loss + torch::mse_loss((name == "a" ? a : b)(x), x.sin());
    }
    return loss;
  }
  Output validation_step(const Batch& batch, Step& step) override {
    step.log("mean", batch[0].tensor().mean());
    return {};
  }
  void configure_optimizers(Optimizers& optimizers) override {
    optimizers.add<torch::optim::Adam>(parameters(), 0.01);
  }

  torch::nn::Linear a = register_module("a", torch::nn::Linear(1, 1));
  torch::nn::Linear b = register_module("b", torch::nn::Linear(1, 1));
};

torch::Tensor train(const DataLoader& loader, const std::string& folder, int64_t steps) {
  seed_everything(0);
  Tasks model;
  Trainer({.default_root_dir = folder, .max_steps = steps})
      .fit(model, loader, {.ckpt_path = "last"});
  return torch::nn::utils::parameters_to_vector(model.parameters());
}

int main() {
  pad_within_a_budget();

  DataLoader a = numbers(10, {.batch_size = 2, .shuffle = true});
  DataLoader b = numbers(5, {.batch_sampler = std::make_shared<OneThenTheRest>()});
  EXPECT(zip_loaders({a, b}).num_batches() == 2 && mix_loaders({a, b}).num_batches() == 7);
  EXPECT((*zip_loaders({a, b}).epoch(0)).num_children() == 2);
  Tasks model;
  EXPECT(near(Trainer().validate(model, mix_loaders({a, b}))["mean"], 55.0 / 15));

  DataLoader zipped = zip_loaders({{"a", a}, {"b", b}}, ZipLoadersOptions{.cycle = true});
  DataLoader mixed =
      mix_loaders({{"a", a}, {"b", b}}, MixLoadersOptions{.num_batches = 8, .weights = {1, 3}});
  EXPECT(zipped.num_batches() == 5 && mixed.num_batches() == 8);
  int from_a = 0;
  for (const Batch& batch : mixed.epoch(0)) from_a += batch.contains("a");
  EXPECT(from_a == 2);
  EXPECT(is_refused([&] { mix_loaders({a, b}, {.weights = {1, -1}}); }));

  for (const auto& [name, loader] : {std::pair("zipped", zipped), std::pair("mixed", mixed)}) {
    const std::string folder = name;
    train(loader, folder + "_resumed", 3);
    EXPECT(train(loader, folder + "_resumed", 12).equal(train(loader, folder, 12)));
  }
}
