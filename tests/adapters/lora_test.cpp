#include <thread>

#include "adapters/adapted.h"
#include "fulgur/exported/exported_module.h"

namespace {

using namespace fulgur;
using namespace support;
using testing::ElementsAre;
using torch::Tensor;

/// A Linear layer whose adapter has a scale of 3, and what it should compute with.
struct Lora : testing::Test {
  Lora() {
    torch::manual_seed(0);
    layer = torch::nn::Linear(6, 6);
    base = layer->weight.detach().clone();
    add_lora(layer, {.alpha = 6, .rank = 2, .targets = {"*"}});
    randomize_adapters(*layer);
    a = parameter(*layer, "lora_A.weight");
    b = parameter(*layer, "lora_B.weight");
    x = torch::randn({5, 6});
  }
  Tensor merged() const { return base + 3 * b.mm(a); }
  Tensor expected() const { return torch::linear(x, merged(), layer->bias); }

  torch::nn::Linear layer = nullptr;
  Tensor base, a, b, x;
};

TEST_F(Lora, EveryUseOfTheWeightGivesTheValuesAndGradientsOfTheMergedMatrix) {
  const Tensor mask = torch::rand({6, 6}).gt(0.5);
  const Tensor cube = torch::randn({2, 5, 6});
  const std::vector<std::function<Tensor(const Tensor&)>> uses{
      [&](auto& w) { return torch::nn::functional::linear(x, w, layer->bias); },
      [&](auto& w) { return torch::nn::functional::linear(cube, w, layer->bias); },
      [&](auto& w) { return torch::linear(x[0], w); },
      [&](auto& w) { return torch::addmm(x, x, w.t(), 0.5, 2); },
      [&](auto& w) { return cube.matmul(w); },
      [&](auto& w) { return x.mm(w.permute({1, 0}).contiguous()); },
      [&](auto& w) { return torch::linear(x, w.slice(0, 1, 5).slice(0, 1)); },
      [&](auto& w) { return x.slice(1, 4).mm(w.chunk(3)[1]); },
      [&](auto& w) { return torch::linear(x, w.slice(0, 0, 6, 2)); },
      [&](auto& w) { return torch::linear(x.slice(1, 2), w.slice(1, 2)); },
      [&](auto& w) { return torch::linear(x.to(torch::kDouble), w.to(torch::kDouble)); },
      [&](auto& w) { return torch::linear(x, w.t().reshape({6, 6}).flatten().view({6, 6})); },
      [&](auto& w) { return torch::linear(x, torch::cat({w, mask.to(w), w.clone()})); },
      [&](auto& w) { return torch::linear(x, w * mask); },
      [&](auto& w) { return torch::linear(x, torch::nn::functional::normalize(w)); },
      [&](auto& w) { return torch::einsum("bi,oi->bo", {x, w}); },
      [&](auto& w) { return torch::conv1d(x.unsqueeze(2), w.unsqueeze(2)); },
      [&](auto& w) { return cube.bmm(w.expand({2, 6, 6})); },
      [&](auto& w) { return w.mm(w); },
      [&](auto& w) { return w.mv(x[0]); },
      [&](auto& w) { return (x.unsqueeze(1) * w).sum(-1); },
      [&](auto& w) { return x.clone().addmm_(x, w.t()); },
      [&](auto& w) { return x.clone().mul_(w[2]); },
      [&](auto& w) { return w.index({torch::tensor({3, 1})}); },
  };
  for (size_t i = 0; i < uses.size(); ++i) {
    SCOPED_TRACE(i);
    const Tensor got = uses[i](layer->weight), wanted = uses[i](merged());
    EXPECT_LT(distance(got, wanted), 1e-5);
    const auto gradients = torch::autograd::grad({got.sin().sum()}, {a, b});
    const auto reference = torch::autograd::grad({wanted.sin().sum()}, {a, b});
    EXPECT_LT(distance(gradients[0], reference[0]) + distance(gradients[1], reference[1]), 1e-4);
    const c10::InferenceMode inference;
    EXPECT_LT(distance(uses[i](layer->weight), wanted), 1e-5);
  }
}

TEST_F(Lora, ComputesNoProductOfTheWeightsSize) {
  torch::nn::Linear wide(64, 48);
  add_lora(wide, {.rank = 2, .targets = {"*"}});
  static int64_t largest = 0;
  const auto handle = at::addThreadLocalCallback(
      at::RecordFunctionCallback(nullptr, [](const at::RecordFunction& call, at::ObserverContext*) {
        if (!std::string_view(call.name()).ends_with("mm")) return;
        for (const c10::IValue& output : call.outputs()) {
          if (output.isTensor()) largest = std::max(largest, output.toTensor().numel());
        }
      }).needsOutputs(true));
  wide(torch::randn({3, 64})).sum().backward();
  at::removeCallback(handle);
  EXPECT_EQ(largest, 3 * 48);
  EXPECT_FALSE(wide->weight.grad().defined());
}

TEST_F(Lora, CopiesAndWritesConcernTheBaseValues) {
  const Tensor copy = layer->weight.clone();
  EXPECT_TRUE(copy.equal(base) && layer->weight.equal(base));
  EXPECT_EQ(distance(layer->weight.detach() * 1, base), 0);
  EXPECT_EQ(distance(layer->weight.data() * 1, base), 0);
  EXPECT_EQ(distance(torch::empty({6, 6}).copy_(layer->weight), base), 0);
  EXPECT_THAT(error_of([&] { copy.mul_(2); }), Mentions("aten::mul_", "detach().clone()"));

  const auto parameters = layer->parameters();
  torch::nn::utils::vector_to_parameters(torch::nn::utils::parameters_to_vector(parameters),
                                         parameters);
  EXPECT_LT(distance(layer(x), expected()), 1e-5);
  layer->weight.mul_(2)[0].zero_();
  base.mul_(2)[0].zero_();
  EXPECT_LT(distance(layer(x), expected()), 1e-5);
}

TEST_F(Lora, ACopyLosesTheAdapterWithItsValuesAndAViewKeepsItsShape) {
  const Tensor copy = layer->weight.clone();
  EXPECT_THAT(error_of([&] { copy[0].copy_(base[1]); }), Mentions("aten::copy_", "a copy"));
  copy.copy_(base * 2);
  EXPECT_EQ(distance(torch::linear(x, copy), torch::linear(x, base * 2)), 0);
  EXPECT_THAT(error_of([&] { layer->weight.t().t_(); }), Mentions("aten::t_", "a view"));
  EXPECT_LT(distance(layer(x), expected()), 1e-5);
}

TEST_F(Lora, WeightDecayOfAnUnfrozenBaseLeavesTheAdapterOut) {
  unfreeze(layer, {"weight"});
  layer->weight.mutable_grad() = torch::zeros({6, 6});
  torch::optim::Adam({layer->weight}, torch::optim::AdamOptions(0.1).weight_decay(1)).step();
  EXPECT_LT(distance(layer->weight.detach(), base - 0.1 * base.sign()), 1e-4);
}

TEST_F(Lora, SurvivesCastsLoadingAndOtherThreads) {
  const Tensor wanted = expected();
  const TempDir folder;
  save_weights(layer, folder.path() / "all.safetensors");
  layer->to(torch::kDouble);
  EXPECT_LT(distance(layer(x.to(torch::kDouble)), wanted), 1e-5);
  layer->to(torch::kFloat);
  layer->weight.set_data(torch::zeros({6, 6}));
  b.detach().zero_();
  load_weights(layer, folder.path() / "all.safetensors");
  Tensor got;
  std::thread([&] { got = layer(x); }).join();
  EXPECT_LT(distance(got, wanted), 1e-5);
  EXPECT_THROW(layer->clone(), c10::Error);
}

TEST_F(Lora, AnUnfrozenBaseGetsItsGradient) {
  unfreeze(layer, {"weight"});
  layer(x).sum().backward();
  EXPECT_LT(distance(layer->weight.grad(), x.sum(0).expand({6, 6})), 1e-5);
  EXPECT_GT(b.grad().norm().item<double>(), 0);
}

TEST_F(Lora, MergingLeavesAnOrdinaryLayer) {
  const Tensor wanted = expected(), view = layer->weight.t();
  merge_lora(layer);
  EXPECT_THAT(layer->named_parameters().keys(), ElementsAre("weight", "bias"));
  EXPECT_LT(distance(layer->clone()->as<torch::nn::Linear>()->forward(x), wanted), 1e-5);
  EXPECT_LT(distance(x.mm(view) + layer->bias, wanted), 1e-5);
  EXPECT_EQ(layer->weight.key_set(), base.key_set());
  EXPECT_THAT(error_of([&] { merge_lora(layer); }), Mentions("merge_lora", "no adapters"));
}

TEST_F(Lora, DropoutIsOnTheAdaptersInputInTrainingOnly) {
  layer = torch::nn::Linear(6, 6);
  layer->eval();
  base = layer->weight.detach();
  add_lora(layer, {.alpha = 6, .dropout = 0.5, .rank = 2, .targets = {"*"}});
  randomize_adapters(*layer);
  a = parameter(*layer, "lora_A.weight");
  b = parameter(*layer, "lora_B.weight");
  EXPECT_LT(distance(layer(x), expected()), 1e-5);
  layer->train();
  torch::manual_seed(1);
  const Tensor dropped = torch::dropout(x, 0.5, /*train=*/true);
  torch::manual_seed(1);
  EXPECT_LT(distance(layer(x), torch::linear(x, base, layer->bias) + 3 * dropped.mm(b.mm(a).t())),
            1e-5);
}

TEST_F(Lora, AHalfPrecisionLayerGetsAFloatAdapter) {
  torch::nn::Linear half(6, 6);
  half->to(torch::kBFloat16);
  add_lora(half, {.targets = {"*"}});
  randomize_adapters(*half);
  const Tensor got = half(x.to(torch::kBFloat16));
  EXPECT_EQ(parameter(*half, "lora_A.weight").scalar_type(), torch::kFloat);
  EXPECT_EQ(got.scalar_type(), torch::kBFloat16);
  merge_lora(half);
  EXPECT_LT(distance(half(x.to(torch::kBFloat16)), got), 0.05);
}

TEST(LoraTargets, AreTheLinearLayersThatMatch) {
  TinyLanguageModel model;
  const Tensor before = model.forward(counting_tokens());
  add_lora(model, {.except = {"up", "mix", "head"}, .fan_in_fan_out = true, .targets = {"*"}});
  EXPECT_THAT(trainable_names(model),
              testing::UnorderedElementsAre("attention.lora_A.weight", "attention.lora_B.weight",
                                            "attention.out_proj.lora_A.weight",
                                            "attention.out_proj.lora_B.weight",
                                            "down.lora_A.weight", "down.lora_B.weight"));
  EXPECT_THAT(parameter(model, "down.lora_A.weight").sizes(), ElementsAre(8, 12));
  EXPECT_EQ(distance(model.forward(counting_tokens()), before), 0);

  randomize_adapters(model);
  const Tensor query = torch::randn({3, 2, 8}), memory = torch::randn({4, 2, 8});
  const auto cross = [&] { return std::get<0>(model.attention(query, memory, memory)); };
  const Tensor adapted = model.forward(counting_tokens()), crossed = cross();
  merge_lora(model);
  EXPECT_GT(distance(adapted, before), 0.1);
  EXPECT_LT(distance(model.forward(counting_tokens()), adapted), 1e-5);
  EXPECT_LT(distance(cross(), crossed), 1e-5);
}

TEST(LoraTargets, ATiedEmbeddingStaysAsItIsAndPreventsMerging) {
  TinyLanguageModel model(/*tied=*/true);
  const Tensor embedded = model.embedding(counting_tokens()),
               before = model.forward(counting_tokens());
  add_lora(model, {.targets = {"head"}});
  randomize_adapters(model);
  EXPECT_EQ(distance(model.embedding(counting_tokens()), embedded), 0);
  EXPECT_GT(distance(model.forward(counting_tokens()), before), 0.1);
  EXPECT_THAT(error_of([&] { merge_lora(model); }), Mentions("\"head\"", "tied", "embedding"));
}

TEST(LoraTargets, MayBeInAnImportedModule) {
  ExportedModule net = load_exported("../exported/fixtures/transformer.pt2");
  net->eval();
  const Tensor tokens = counting_tokens(), mask = torch::ones_like(tokens);
  const Tensor before = net(tokens, mask);
  add_lora(net, {.targets = {"attention"}});
  EXPECT_EQ(distance(net(tokens, mask), before), 0);
  randomize_adapters(*net);
  const Tensor adapted = net(tokens, mask);
  EXPECT_GT(distance(adapted, before), 0.1);
  EXPECT_THAT(error_of([&] { net->clone(); }), Mentions("LoRA", "before add_lora"));
  merge_lora(net);
  EXPECT_LT(distance(net(tokens, mask), adapted), 1e-5);
}

TEST(LoraTargets, BadOptionsAreRefusedAndChangeNothing) {
  TinyLanguageModel model;
  const auto refusal = [&](const LoraOptions& options) {
    return error_of([&] { add_lora(model, options); });
  };
  EXPECT_THAT(refusal({}), Mentions("targets is empty", "attention.out_proj, mix, up"));
  EXPECT_THAT(refusal({.targets = {"up", "embedding"}}), Mentions("\"embedding\"", "mix, up"));
  EXPECT_THAT(refusal({.targets = {"out_proj"}}), Mentions("write \"*.out_proj\""));
  EXPECT_THAT(refusal({.except = {"dwon"}, .targets = {"*"}}), Mentions("dwon"));
  EXPECT_THAT(refusal({.except = {"*"}, .targets = {"up"}}), Mentions("all of the targets"));
  EXPECT_THAT(refusal({.rank = 0, .targets = {"up"}}), Mentions("rank"));
  EXPECT_THAT(refusal({.rank = 1 << 30, .targets = {"up"}}), Mentions("rank", "16384"));
  EXPECT_THAT(refusal({.alpha = NAN, .targets = {"up"}}), Mentions("alpha"));
  EXPECT_THAT(refusal({.dropout = 1, .targets = {"up"}}), Mentions("dropout"));
  model.register_module("twin", std::make_shared<torch::nn::Module>())
      ->register_parameter("weight", model.head_weight);
  EXPECT_THAT(refusal({.targets = {"up", "head"}}), Mentions("\"head\" and \"twin\" share"));
  EXPECT_EQ(trainable_names(model), model.named_parameters().keys());
  EXPECT_TRUE(model.up->children().empty());
  add_lora(model, {.targets = {"up"}});
  EXPECT_THAT(refusal({.targets = {"up"}}), Mentions("already has an adapter"));
}

}  // namespace
