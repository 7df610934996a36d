// Whole modules, written in C++ and imported.
#include <fulgur/fulgur.h>

#include "exported/fixtures.h"
#include "onnx/cases.h"

namespace {

using namespace onnx_cases;
using fulgur::Tree;
using support::imported;
using support::Mentions;
namespace nn = torch::nn;
namespace F = nn::functional;

class OnnxModules : public testing::Test {
 protected:
  void SetUp() override { torch::manual_seed(0); }

  /// Compares the file with `forward`, in eval mode.
  void expect_same(nn::Module& module, const std::function<Tree(const Tree&)>& forward,
                   const std::vector<Tree>& inputs) const {
    const torch::NoGradGuard no_grad;
    module.eval();
    const support::OnnxModel exported(path);
    for (const Tree& given : inputs) {
      EXPECT_LE(support::largest_difference(exported.run(given.leaves()), forward(given).leaves()),
                1e-4)
          << given.to_string();
    }
  }

  /// The first of the inputs is the example.
  void expect_exports(nn::Module& module, const std::function<Tree(const Tree&)>& forward,
                      const std::vector<Tree>& inputs, const fulgur::OnnxOptions& options = {}) {
    fulgur::export_onnx(module, forward, inputs[0], path, options);
    expect_same(module, forward, inputs);
  }

  support::TempDir folder;
  std::filesystem::path path = folder.path() / "model.onnx";
  fulgur::OnnxOptions with_length{.dynamic_axes = {{.axis = 1, .max = 64, .name = "length"}}};
};

template <class Model>
std::function<Tree(const Tree&)> forward_of(Model& model) {
  return [&](const Tree& x) { return model.forward(x.tensor()); };
}

struct UNet : nn::Module {
  Tensor forward(const Tensor& x) {
    const Tensor top = torch::silu(norm(first(x))), middle = second(torch::max_pool2d(top, 2));
    const Tensor bottom = torch::avg_pool2d(middle, 2);
    const Tensor resized = F::interpolate(bottom, F::InterpolateFuncOptions()
                                                      .size(middle.sizes().slice(2).vec())
                                                      .mode(torch::kBilinear)
                                                      .align_corners(false));
    return last(join(top, up(join(middle, up_bottom(bottom)) + resized.repeat({1, 2, 1, 1}))));
  }

  static Tensor join(const Tensor& skip, const Tensor& x) {
    const int64_t dy = skip.size(2) - x.size(2), dx = skip.size(3) - x.size(3);
    return torch::cat({skip, torch::pad(x, {dx / 2, dx - dx / 2, dy / 2, dy - dy / 2})}, 1);
  }

  static nn::ConvTranspose2d doubling(int64_t channels) {
    return nn::ConvTranspose2d(nn::ConvTranspose2dOptions(channels, 2, 2).stride(2));
  }

  nn::Conv2d first = register_module("first", nn::Conv2d(nn::Conv2dOptions(1, 4, 3).padding(1)));
  nn::GroupNorm norm = register_module("norm", nn::GroupNorm(2, 4));
  nn::Conv2d second = register_module("second", nn::Conv2d(4, 2, 1));
  nn::ConvTranspose2d up_bottom = register_module("up_bottom", doubling(2));
  nn::ConvTranspose2d up = register_module("up", doubling(4));
  nn::Conv2d last = register_module("last", nn::Conv2d(6, 1, 1));
};

TEST_F(OnnxModules, AUNetPadsOddSizes) {
  UNet net;
  expect_exports(
      net, forward_of(net),
      {torch::randn({1, 1, 16, 16}), torch::randn({11, 1, 13, 22}), torch::randn({1, 1, 43, 20})},
      {.dynamic_axes = {{.axis = 2, .name = "height"}, {.axis = 3, .name = "width"}}});
}

TEST_F(OnnxModules, ATransformerEncoderTakesItsMasks) {
  nn::TransformerEncoder encoder(nn::TransformerEncoderOptions(
      nn::TransformerEncoderLayerOptions(8, 2).dim_feedforward(8).activation(torch::kGELU), 2));
  const auto forward = [&](const Tree& in) {
    const auto [x, lengths] = in.tensors<2>();
    const int64_t t = x.size(1);
    return encoder(x.transpose(0, 1), torch::ones({t, t}, torch::kBool).triu(1),
                   torch::arange(t) >= lengths.unsqueeze(1));
  };
  const auto inputs = [](int64_t b, int64_t t) {
    return fulgur::list({torch::randn({b, t, 8}), torch::randint(1, t + 1, {b})});
  };
  // In the example, every size equals another.
  expect_exports(*encoder, forward, {inputs(8, 8), inputs(1, 1), inputs(11, 13)}, with_length);
}

struct Block : nn::Module {
  Tensor forward(const Tensor& x) {
    const auto attend = [this](const Tensor& y) { return std::get<0>(attention(y, y, y.tanh())); };
    const Tensor mixed = fulgur::checkpoint_activations(attend, x.transpose(0, 1)).transpose(0, 1);
    return head(fulgur::checkpoint_activations(mlp, mixed).mean(1));
  }

  nn::MultiheadAttention attention = register_module("attention", nn::MultiheadAttention(8, 2));
  nn::Sequential mlp =
      register_module("mlp", nn::Sequential(nn::Linear(8, 8), nn::Dropout(), nn::GELU()));
  nn::Linear head = register_module("head", nn::Linear(8, 3));
};

void add_trained_lora(nn::Module& module, std::vector<std::string> targets) {
  fulgur::add_lora(module, {.dropout = 0.5, .rank = 2, .targets = std::move(targets)});
  const torch::NoGradGuard no_grad;
  for (const Tensor& parameter : module.parameters()) {
    if (parameter.requires_grad()) parameter.normal_(0, 0.2);
  }
}

TEST_F(OnnxModules, AdaptersAndCheckpointedActivations) {
  Block block;
  add_trained_lora(block, {"attention.out_proj", "mlp.0", "head"});
  const std::vector<Tree> inputs{torch::randn({2, 5, 8}), torch::randn({1, 1, 8}),
                                 torch::randn({11, 13, 8})};
  expect_exports(block, forward_of(block), inputs, with_length);
  EXPECT_THAT(support::OnnxModel(path).initializers,
              testing::IsSupersetOf({"head.weight", "head.lora_B.weight"}));
  fulgur::merge_lora(block);
  expect_same(block, forward_of(block), inputs);
  expect_exports(block, forward_of(block), inputs, with_length);
}

TEST_F(OnnxModules, InferenceModeAndHalfPrecision) {
  nn::Sequential model(nn::Linear(4, 4), nn::LayerNorm(std::vector<int64_t>{4}),
                       nn::ReLU(nn::ReLUOptions(true)));
  {
    const torch::InferenceMode inference;
    expect_exports(*model, forward_of(*model), {torch::randn({2, 4}), torch::randn({11, 4})});
  }
  const auto forward = [](const Tree& x) { return (x.tensor() / 131072) * 262144; };
  expect_exports(*model, forward, {torch::full({2, 4}, 64, torch::kHalf)});
}

TEST_F(OnnxModules, ImportedModels) {
  for (const char* name : {"cnn", "cnn_2_10", "cnn_eval", "cnn_decomposed"}) {
    fulgur::ExportedModule cnn = imported(name);
    fulgur::export_onnx(cnn, torch::randn({2, 2, 6, 6}), path);
    expect_same(*cnn, forward_of(*cnn), {torch::randn({1, 2, 6, 6}), torch::randn({11, 2, 6, 6})});
  }
  fulgur::ExportedModule recurrent = imported("recurrent");
  expect_exports(*recurrent, [&](const Tree& x) { return recurrent->call(x); },
                 {torch::randn({2, 4, 3}), torch::randn({11, 4, 3})});
}

TEST_F(OnnxModules, AnImportedModelTakesADictionaryByName) {
  fulgur::ExportedModule model = imported("transformer");
  add_trained_lora(*model, {"attention.qkv"});
  const auto text = [](int64_t b, int64_t t) {
    return fulgur::dict(
        {{"mask", torch::randint(2, {b, t})}, {"tokens", torch::randint(11, {b, t})}});
  };
  fulgur::export_onnx(model, text(2, 4), path, with_length);
  expect_same(*model, [&](const Tree& given) { return model->call(given)["logits"]; },
              {text(1, 2), text(11, 13)});
}

// Python's forward was `x + 1 if x.shape[0] % 3 == 0 and max(x.shape[1], 4) < 9 else x`.
TEST_F(OnnxModules, AnImportedModelsBranchOnASizeIsNotLost) {
  fulgur::ExportedModule model = imported("branching");
  const Tensor example = torch::ones({6, 5});
  EXPECT_THAT(support::error_of([&] { fulgur::export_onnx(model, example, path); }),
              Mentions("batch = 4", "% 3"));
  expect_exports(*model, forward_of(*model), {example, torch::ones({6, 8})},
                 {.batch_axis = std::nullopt, .dynamic_axes = {{.axis = 1, .name = "width"}}});
  EXPECT_THAT([&] { support::OnnxModel(path).run({torch::ones({6, 9})}); },
              testing::ThrowsMessage<std::exception>(Mentions("width must be at most 8")));
}

}  // namespace
