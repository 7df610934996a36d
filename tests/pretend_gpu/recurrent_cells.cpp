// LibTorch's recurrent layers call these on a GPU, and the CPU has no kernels for them.
#include <ATen/ATen.h>
#include <torch/library.h>

namespace pretend_gpu {

namespace {

using at::Tensor;
using Bias = std::optional<Tensor>;

Tensor biased(const Tensor& gates, const Bias& bias) {
  return bias && bias->defined() ? gates + *bias : gates;
}

std::tuple<Tensor, Tensor, Tensor> lstm_cell(const Tensor& of_input, const Tensor& of_hidden,
                                             const Tensor& cell, const Bias& input_bias,
                                             const Bias& hidden_bias) {
  const auto gates = (biased(of_input, input_bias) + biased(of_hidden, hidden_bias)).chunk(4, 1);
  const Tensor next = (gates[1].sigmoid() * cell) + (gates[0].sigmoid() * gates[2].tanh());
  return {gates[3].sigmoid() * next.tanh(), next, Tensor()};
}

std::tuple<Tensor, Tensor> gru_cell(const Tensor& of_input, const Tensor& of_hidden,
                                    const Tensor& hidden, const Bias& input_bias,
                                    const Bias& hidden_bias) {
  const auto x = biased(of_input, input_bias).chunk(3, 1);
  const auto h = biased(of_hidden, hidden_bias).chunk(3, 1);
  const Tensor fresh = (x[2] + ((x[0] + h[0]).sigmoid() * h[2])).tanh();
  return {fresh + ((x[1] + h[1]).sigmoid() * (hidden - fresh)), Tensor()};
}

/// Above autograd too, which then differentiates their parts.
torch::Library register_cells() {
  torch::Library library(torch::Library::IMPL, "aten", std::nullopt, __FILE__, __LINE__);
  for (const c10::DispatchKey key : {c10::DispatchKey::CUDA, c10::DispatchKey::AutogradCUDA}) {
    library.impl("_thnn_fused_lstm_cell", torch::dispatch(key, lstm_cell));
    library.impl("_thnn_fused_gru_cell", torch::dispatch(key, gru_cell));
  }
  return library;
}

const torch::Library cells = register_cells();

}  // namespace

}  // namespace pretend_gpu
