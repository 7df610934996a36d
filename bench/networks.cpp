#include "networks.h"

#include <torch/torch.h>

namespace bench {

namespace {

namespace nn = torch::nn;
using nn::functional::cross_entropy;

struct Classifier final : Network {
  nn::Sequential layers;

  template <class... Layers>
  explicit Classifier(Layers... parts)
      : layers(register_module("layers", nn::Sequential(parts...))) {}

  torch::Tensor loss(const torch::Tensor& x, const torch::Tensor& y) override {
    return cross_entropy(layers->forward(x), y);
  }
};

template <class... Layers>
std::shared_ptr<Network> classifier(Layers... layers) {
  return std::make_shared<Classifier>(layers...);
}

constexpr int64_t vocabulary = 256, context = 128, width = 128, heads = 4, depth = 4;

nn::LayerNorm layer_norm() { return nn::LayerNorm(nn::LayerNormOptions({width})); }

struct Block final : nn::Module {
  nn::LayerNorm norm = register_module("norm", layer_norm());
  nn::Linear qkv = register_module("qkv", nn::Linear(width, 3 * width));
  nn::Linear mix = register_module("mix", nn::Linear(width, width));
  nn::Sequential mlp =
      register_module("mlp", nn::Sequential(layer_norm(), nn::Linear(width, 4 * width), nn::GELU(),
                                            nn::Linear(4 * width, width)));

  torch::Tensor forward(torch::Tensor x) {
    const auto parts =
        qkv(norm(x)).view({-1, context, 3 * heads, width / heads}).transpose(1, 2).chunk(3, 1);
    const auto attended = torch::scaled_dot_product_attention(parts[0], parts[1], parts[2], {}, 0,
                                                              /*is_causal=*/true);
    x = x + mix(attended.transpose(1, 2).flatten(2));
    return x + mlp->forward(x);
  }
};

struct Gpt final : Network {
  nn::Embedding tokens = register_module("tokens", nn::Embedding(vocabulary, width));
  nn::Embedding positions = register_module("positions", nn::Embedding(context, width));
  nn::Sequential layers = register_module("layers", nn::Sequential());

  Gpt() {
    for (int64_t i = 0; i < depth; ++i) layers->push_back(std::make_shared<Block>());
    layers->push_back(layer_norm());
    layers->push_back(nn::Linear(width, vocabulary));
  }

  torch::Tensor loss(const torch::Tensor& x, const torch::Tensor& y) override {
    return cross_entropy(layers->forward(tokens(x) + positions->weight).flatten(0, 1), y.flatten());
  }
};

nn::Conv2d convolution(int64_t in, int64_t out) {
  return nn::Conv2d(nn::Conv2dOptions(in, out, 3).padding(1));
}

}  // namespace

std::shared_ptr<Network> make_network(std::string_view workload) {
  if (workload == "trivial") return classifier(nn::Linear(4, 2));
  if (workload == "tiny") {
    return classifier(nn::Linear(32, 64), nn::ReLU(), nn::Linear(64, 64), nn::ReLU(),
                      nn::Linear(64, 10));
  }
  if (workload == "mlp") {
    return classifier(nn::Linear(784, 128), nn::ReLU(), nn::Linear(128, 256), nn::ReLU(),
                      nn::Linear(256, 10));
  }
  if (workload == "cnn") {
    return classifier(convolution(1, 32), nn::ReLU(), nn::MaxPool2d(2), convolution(32, 64),
                      nn::ReLU(), nn::MaxPool2d(2), nn::Flatten(), nn::Linear(64 * 7 * 7, 128),
                      nn::ReLU(), nn::Linear(128, 10));
  }
  TORCH_CHECK(workload == "gpt", "no workload ", workload);
  return std::make_shared<Gpt>();
}

}  // namespace bench
