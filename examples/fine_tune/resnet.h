// ResNet-18 without its classifier. The modules have the names that timm and torchvision use, so
// the weights of either load.
#pragma once

#include <torch/torch.h>

namespace nn = torch::nn;

inline nn::Conv2d convolution(int64_t in, int64_t out, int64_t size, int64_t stride) {
  return nn::Conv2d(nn::Conv2dOptions(in, out, size).stride(stride).padding(size / 2).bias(false));
}

struct Block : nn::Module {
  Block(int64_t in, int64_t out, int64_t stride)
      : conv1(register_module("conv1", convolution(in, out, 3, stride))),
        conv2(register_module("conv2", convolution(out, out, 3, 1))),
        bn1(register_module("bn1", nn::BatchNorm2d(out))),
        bn2(register_module("bn2", nn::BatchNorm2d(out))) {
    if (stride == 1) return;
    downsample = register_module(
        "downsample", nn::Sequential(convolution(in, out, 1, stride), nn::BatchNorm2d(out)));
  }

  torch::Tensor forward(const torch::Tensor& x) {
    auto residual = bn2(conv2(bn1(conv1(x)).relu()));
    return (residual + (downsample ? downsample->forward(x) : x)).relu();
  }

  nn::Conv2d conv1, conv2;
  nn::BatchNorm2d bn1, bn2;
  nn::Sequential downsample = nullptr;
};

struct ResNet18 : nn::Module {
  static constexpr int64_t features = 512;

  /// From Float[N, 3, H, W] to Float[N, features].
  torch::Tensor forward(const torch::Tensor& images) {
    auto x = torch::max_pool2d(bn1(conv1(images)).relu(), 3, /*stride=*/2, /*padding=*/1);
    for (auto& layer : layers) x = layer->forward(x);
    return x.mean({2, 3});
  }

  nn::Sequential stage(const std::string& name, int64_t in, int64_t out, int64_t stride) {
    return register_module(name, nn::Sequential(Block(in, out, stride), Block(out, out, 1)));
  }

  nn::Conv2d conv1 = register_module("conv1", convolution(3, 64, 7, 2));
  nn::BatchNorm2d bn1 = register_module("bn1", nn::BatchNorm2d(64));
  std::vector<nn::Sequential> layers{stage("layer1", 64, 64, 1), stage("layer2", 64, 128, 2),
                                     stage("layer3", 128, 256, 2), stage("layer4", 256, 512, 2)};
};
