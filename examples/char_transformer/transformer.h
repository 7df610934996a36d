#pragma once

#include <torch/torch.h>

/// Causal self-attention and a perceptron, each after a layer norm and with a residual path.
struct Block : torch::nn::Module {
  Block(int64_t width, int64_t head_count)
      : heads(head_count),
        norm(register_module("norm", torch::nn::LayerNorm(std::vector{width}))),
        qkv(register_module("qkv", torch::nn::Linear(width, 3 * width))),
        out(register_module("out", torch::nn::Linear(width, width))),
        mlp(register_module(
            "mlp", torch::nn::Sequential(torch::nn::LayerNorm(std::vector{width}),
                                         torch::nn::Linear(width, 4 * width), torch::nn::GELU(),
                                         torch::nn::Linear(4 * width, width)))) {}

  torch::Tensor forward(torch::Tensor x) {
    auto parts = qkv(norm(x)).unflatten(2, {3, heads, -1}).permute({2, 0, 3, 1, 4});
    auto attended = torch::scaled_dot_product_attention(parts[0], parts[1], parts[2], {}, 0,
                                                        /*is_causal=*/true);
    x = x + out(attended.transpose(1, 2).flatten(2));
    return x + mlp->forward(x);
  }

  int64_t heads;
  torch::nn::LayerNorm norm;
  torch::nn::Linear qkv, out;
  torch::nn::Sequential mlp;
};

/// From characters [batch, time] to logits for each next one.
struct Transformer : torch::nn::Module {
  Transformer(int64_t vocabulary, int64_t context, int64_t width)
      : characters(register_module("characters", torch::nn::Embedding(vocabulary, width))),
        positions(register_parameter("positions", 0.1 * torch::randn({context, width}))),
        layers(register_module("layers",
                               torch::nn::Sequential(Block(width, 4), Block(width, 4),
                                                     torch::nn::LayerNorm(std::vector{width}),
                                                     torch::nn::Linear(width, vocabulary)))) {}

  torch::Tensor forward(const torch::Tensor& text) {
    return layers->forward(characters(text) + positions.slice(0, 0, text.size(1)));
  }

  torch::nn::Embedding characters;
  torch::Tensor positions;
  torch::nn::Sequential layers;
};
