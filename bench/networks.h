#pragma once

#include <torch/nn/module.h>

#include <memory>
#include <string_view>

namespace bench {

struct Network : torch::nn::Module {
  virtual torch::Tensor loss(const torch::Tensor& x, const torch::Tensor& y) = 0;
};

/// A workload's network. networks.py has the same ones, with their parameters in the same order.
std::shared_ptr<Network> make_network(std::string_view workload);

}  // namespace bench
