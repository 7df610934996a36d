#include "onnx/cases.h"

namespace {

using namespace onnx_cases;
namespace nn = torch::nn;
namespace F = nn::functional;

class OnnxLayers : public testing::Test {
  void SetUp() override { torch::manual_seed(0); }
};

const Input row{batch, 6}, signal{batch, 4, length}, image{batch, 4, length, width};
const Input volume{batch, 2, 4, length, 5}, sequence{batch, length, 8}, steps{length, batch, 8};

TEST_F(OnnxLayers, Activations) {
  expect_agreement({{{row},
                     [](Tensor x) -> Tensors {
                       x = 3 * x;
                       return {x.relu(),
                               torch::relu6(x),
                               torch::leaky_relu(x, 0.2),
                               torch::elu(x, 0.7),
                               torch::selu(x),
                               torch::celu(x, 2),
                               torch::gelu(x),
                               torch::gelu(x, "tanh"),
                               torch::silu(x),
                               torch::mish(x),
                               torch::hardswish(x),
                               torch::hardsigmoid(x),
                               torch::hardtanh(x),
                               torch::softplus(x, 2, 3),
                               torch::log_sigmoid(x),
                               torch::threshold(x, 1, -2),
                               x.hardshrink(),
                               torch::softshrink(x),
                               torch::glu(x),
                               F::softsign(x),
                               F::tanhshrink(x),
                               torch::rrelu(x),
                               x.softmax(1),
                               x.log_softmax(0),
                               F::softmin(x, 1),
                               F::normalize(x),
                               x.sigmoid(),
                               x.tanh()};
                     }},
                    {{image}, layer(nn::PReLU(nn::PReLUOptions().num_parameters(4)))},
                    {{row}, layer(nn::PReLU())},
                    {{row}, layer(nn::Dropout())},
                    {{image}, layer(nn::Dropout2d())}});
}

TEST_F(OnnxLayers, LinearLayersAndEmbeddings) {
  nn::Bilinear bilinear(6, 6, 3);
  const auto bag = [](nn::EmbeddingBagMode mode) {
    return layer(nn::EmbeddingBag(nn::EmbeddingBagOptions(9, 4).mode(mode).padding_idx(2)));
  };
  expect_agreement({{{row}, layer(nn::Linear(6, 3))},
                    {{sequence}, layer(nn::Linear(nn::LinearOptions(8, 3).bias(false)))},
                    {{{6}}, layer(nn::Linear(6, 3))},
                    {{row, row}, [&](Tensor a, Tensor b) { return bilinear(a, b); }},
                    {{tokens({batch, length}, 9)}, layer(nn::Embedding(9, 4))},
                    {{tokens({batch, length}, 9)}, bag(torch::kMean)},
                    {{tokens({batch, length}, 9)}, bag(torch::kSum)}});
}

TEST_F(OnnxLayers, Convolutions) {
  const auto padded = [](nn::detail::conv_padding_mode_t mode) {
    return layer(nn::Conv2d(nn::Conv2dOptions(4, 2, 3).padding(1).padding_mode(mode)));
  };
  expect_agreement(
      {{{signal}, layer(nn::Conv1d(nn::Conv1dOptions(4, 6, 3).stride(2).padding(2).dilation(2)))},
       {{signal}, layer(nn::Conv1d(nn::Conv1dOptions(4, 2, 4).padding(torch::kSame)))},
       {{{4, length}}, layer(nn::Conv1d(4, 2, 3))},
       {{image},
        layer(nn::Conv2d(nn::Conv2dOptions(4, 6, {3, 2}).groups(2).stride({2, 1}).bias(false)))},
       {{image}, padded(torch::kReflect)},
       {{image}, padded(torch::kReplicate)},
       {{image}, padded(torch::kCircular)},
       {{volume}, layer(nn::Conv3d(nn::Conv3dOptions(2, 3, 3).padding(1)))},
       {{signal},
        layer(nn::ConvTranspose1d(nn::ConvTranspose1dOptions(4, 2, 3).stride(2).dilation(2)))},
       {{image},
        layer(nn::ConvTranspose2d(
            nn::ConvTranspose2dOptions(4, 2, 3).stride(2).padding(1).output_padding(1).groups(2)))},
       {{volume}, layer(nn::ConvTranspose3d(2, 1, 2))}});
}

TEST_F(OnnxLayers, Pools) {
  expect_agreement(
      {{{signal},
        [](Tensor x) -> Tensors {
          return {torch::max_pool1d(x, 2),
                  torch::max_pool1d(x, 3, 2, 1, 1, true),
                  torch::max_pool1d(x, 2, 3, 1, 3, true),
                  torch::avg_pool1d(x, 3, 2, 1),
                  torch::avg_pool1d(x, 3, 2, 1, true),
                  torch::avg_pool1d(x, 2, 2, 1, true, false),
                  F::lp_pool1d(x, F::LPPool1dFuncOptions(2, 2))};
        }},
       {{image},
        [](Tensor x) -> Tensors {
          return {torch::max_pool2d(x, 3, 2, 1),
                  torch::max_pool2d(x, {2, 3}, 2, 0, 1, true),
                  torch::avg_pool2d(x, 2),
                  torch::avg_pool2d(x, 3, 1, {1, 0}),
                  torch::avg_pool2d(x, 3, 2, 0, true),
                  torch::avg_pool2d(torch::pad(x, {0, 1, 0, 1}), 2),
                  torch::max_pool2d(torch::pad(x, {1, 0, 1, 0}), 2),
                  torch::avg_pool2d(x, 3, 2, 1, true, true),
                  torch::avg_pool2d(x, 3, 2, 1, true, true, 5),
                  torch::max_pool2d(x[0], 2),
                  std::get<0>(torch::max_pool2d_with_indices(x, 2))};
        }},
       {{volume},
        [](Tensor x) -> Tensors {
          return {torch::max_pool3d(x, 2), torch::avg_pool3d(x, 2),
                  torch::adaptive_avg_pool3d(x, {3, 2, 1})};
        }},
       {{image},
        [](Tensor x) -> Tensors {
          return {torch::adaptive_avg_pool2d(x, {1, 1}), torch::adaptive_avg_pool2d(x, {3, 7}),
                  F::adaptive_max_pool2d(x, F::AdaptiveMaxPool2dFuncOptions({2, 1})),
                  torch::adaptive_avg_pool2d(x, {x.size(2), 2}),
                  torch::avg_pool2d(x, {x.size(2), x.size(3)})};
        }},
       {{signal}, [](Tensor x) -> Tensors {
          return {torch::max_pool1d(x, x.size(2)).squeeze(2), torch::adaptive_avg_pool1d(x, 4),
                  std::get<0>(torch::adaptive_max_pool1d(x, 1))};
        }}});
}

TEST_F(OnnxLayers, Normalizations) {
  const Tensor weight = torch::randn(8);
  expect_agreement(
      {{{row}, layer(nn::BatchNorm1d(6))},
       {{image}, layer(nn::BatchNorm2d(nn::BatchNormOptions(4).affine(false)))},
       {{image}, layer(nn::BatchNorm2d(nn::BatchNormOptions(4).track_running_stats(false)))},
       {{volume}, layer(nn::BatchNorm3d(2))},
       {{image}, layer(nn::InstanceNorm2d(nn::InstanceNormOptions(4).affine(true)))},
       {{signal}, layer(nn::InstanceNorm1d(nn::InstanceNormOptions(4).track_running_stats(true)))},
       {{image}, layer(nn::GroupNorm(2, 4))},
       {{sequence}, layer(nn::LayerNorm(std::vector<int64_t>{8}))},
       {{image}, layer(nn::LocalResponseNorm(3))},
       {{sequence}, [&](Tensor x) -> Tensors {
          return {torch::rms_norm(x, {8}, weight), torch::layer_norm(x, {x.size(1), 8})};
        }}});
}

TEST_F(OnnxLayers, UpsamplingAndPadding) {
  using Mode = F::InterpolateFuncOptions::mode_t;
  const auto scaled = [](const Tensor& x, double factor, Mode mode,
                         std::optional<bool> corners = {}) {
    return F::interpolate(x, F::InterpolateFuncOptions()
                                 .scale_factor(std::vector(x.dim() - 2, factor))
                                 .recompute_scale_factor(false)
                                 .mode(mode)
                                 .align_corners(corners));
  };
  const auto sized = [](const Tensor& x, std::vector<int64_t> size, Mode mode,
                        std::optional<bool> corners = {}) {
    return F::interpolate(x,
                          F::InterpolateFuncOptions().size(size).mode(mode).align_corners(corners));
  };
  expect_agreement(
      {{{image}, layer(nn::Upsample(nn::UpsampleOptions().scale_factor(std::vector{2.0, 2.0})))},
       {{image},
        [&](Tensor x) -> Tensors {
          return {scaled(x, 1.5, torch::kNearest),
                  torch::_upsample_nearest_exact2d(x, std::nullopt, std::vector{0.7, 0.7}),
                  scaled(x, 0.7, torch::kNearest),
                  scaled(x, 2, torch::kBilinear, false),
                  scaled(x, 2, torch::kBilinear, true),
                  scaled(x, 0.7, torch::kBilinear, false),
                  scaled(x, 2, torch::kBicubic, false),
                  scaled(x, 1.3, torch::kBicubic, false),
                  scaled(x, 1.5, torch::kBilinear, true)};
        }},
       {{image},
        [&](Tensor x) -> Tensors {
          return {
              sized(x, {7, 15}, torch::kNearest), sized(x, {5, 9}, torch::kBilinear, false),
              sized(x, {5, 9}, torch::kBicubic, true), sized(x, {3, 3}, torch::kArea),
              x + sized(torch::avg_pool2d(x, 2), {x.size(2), x.size(3)}, torch::kBilinear, false)};
        }},
       {{signal}, [&](Tensor x) { return scaled(x, 3, torch::kLinear, false); }},
       {{volume},
        [&](Tensor x) -> Tensors {
          return {scaled(x, 2, torch::kTrilinear, false), scaled(x, 2, torch::kNearest)};
        }},
       {{image},
        [](Tensor x) -> Tensors {
          return {torch::pad(x, {1, 2, 0, 3}, "constant", 0.5),
                  torch::pad(x, {-1, 2}),
                  torch::pixel_shuffle(x, 2),
                  torch::reflection_pad2d(x, {1, 0, 2, 1}),
                  torch::replication_pad2d(x, {1, 0, 2, 1}),
                  F::unfold(x, F::UnfoldFuncOptions({2, 3}).padding(1).stride(2))};
        }},
       {{{batch, 2, 4, 6}}, layer(nn::PixelUnshuffle(2))},
       {{image, {batch, 3, 5, 2}}, [](Tensor x, Tensor grid) {
          return F::grid_sample(x, grid, F::GridSampleFuncOptions().align_corners(false));
        }}});
}

TEST_F(OnnxLayers, RecurrentLayersAndCells) {
  nn::LSTM lstm(nn::LSTMOptions(8, 5).num_layers(2).bidirectional(true).batch_first(true));
  nn::LSTM plain(nn::LSTMOptions(8, 5).bias(false));
  nn::GRU gru(nn::GRUOptions(8, 5).num_layers(2).bidirectional(true));
  nn::RNN rnn(nn::RNNOptions(8, 5).nonlinearity(torch::kReLU).bidirectional(true)), tanh_rnn(8, 5);
  nn::LSTMCell lstm_cell(6, 5);
  nn::GRUCell gru_cell(6, 5);
  nn::RNNCell rnn_cell(6, 5);
  expect_agreement(
      {{{sequence},
        [&](Tensor x) -> Tensors {
          const auto [y, state] = lstm(x);
          return {y.select(1, y.size(1) - 1), std::get<0>(state)[-1], std::get<1>(state)};
        }},
       {{steps, {1, batch, 5}},
        [&](Tensor x, Tensor h) { return std::get<0>(plain(x, std::tuple(h, -h))); }},
       {{steps}, [&](Tensor x) { return gru(x); }},
       {{steps}, [&](Tensor x) { return rnn(x); }},
       {{steps}, [&](Tensor x) { return tanh_rnn(x); }},
       {{row}, [&](Tensor x) { return lstm_cell(x, lstm_cell(x)); }},
       {{row, {batch, 5}},
        [&](Tensor x, Tensor h) -> Tensors { return {gru_cell(x, h), rnn_cell(x, h)}; }},
       {{{batch, 3, 6}}, [&](Tensor x) {
          Tensor h = torch::zeros({x.size(0), 5});
          for (const Tensor& step : x.unbind(1)) h = gru_cell(step, h);
          return h;
        }}});
}

TEST_F(OnnxLayers, Attention) {
  const Input heads{batch, 2, length, 4}, memory{batch, 2, width, 4};
  expect_agreement(
      {{{heads, memory},
        [](Tensor q, Tensor k) -> Tensors {
          const Tensor shared = k.slice(1, 0, 1), mask = q.slice(3, 0, 1) > k.slice(3, 0, 1).mT();
          return {torch::scaled_dot_product_attention(q, k, -k),
                  torch::scaled_dot_product_attention(q, k, k, {}, 0, /*is_causal=*/true, 0.3),
                  torch::scaled_dot_product_attention(q, k, k, mask),
                  torch::scaled_dot_product_attention(q, k, k, mask.to(torch::kFloat)),
                  torch::scaled_dot_product_attention(q, shared, shared, {}, 0, false, {}, true)};
        }},
       {{sequence}, [](Tensor x) {
          const int64_t b = x.size(0), t = x.size(1);
          const Tensor q = x.view({b, t, 2, 4}).transpose(1, 2);
          const Tensor scores = q.matmul(q.transpose(-2, -1)) / std::sqrt(q.size(-1));
          const Tensor weights =
              scores.masked_fill(torch::ones({t, t}).tril() == 0, -INFINITY).softmax(-1);
          return weights.matmul(q).transpose(1, 2).contiguous().view({b, t, 8});
        }}});
}

template <class Holder>
void expect_transformer_agrees(Holder model, const std::function<Tensor(Tensor, Tensor)>& forward) {
  const support::TempDir folder;
  const auto inputs = [](int64_t b, int64_t t, int64_t s) {
    return fulgur::dict({{"x", torch::randn({t, b, 8})}, {"y", torch::randn({s, b, 8})}});
  };
  fulgur::export_onnx(
      *model, [&](const fulgur::Tree& in) { return forward(in[0].tensor(), in[1].tensor()); },
      inputs(1, 5, 5), folder.path() / "model.onnx",
      {.batch_axis = 1,
       .dynamic_axes = {{.input = "x", .max = 64, .name = "source"},
                        {.input = "y", .max = 64, .name = "target"}}});
  const support::OnnxModel exported(folder.path() / "model.onnx");
  model->eval();
  for (const auto& tree : {inputs(1, 1, 1), inputs(11, 13, 10)}) {
    const Tensors x = tree.leaves();
    EXPECT_LE(support::largest_difference(exported.run(x), {forward(x[0], x[1])}), 1e-4);
  }
}

TEST_F(OnnxLayers, MultiheadAttentionAndTransformers) {
  nn::MultiheadAttention attention(nn::MultiheadAttentionOptions(8, 2).dropout(0.5));
  expect_transformer_agrees(attention, [&](Tensor x, Tensor y) {
    const Tensor padding = (torch::arange(y.size(0)) > 2).expand({y.size(1), -1});
    return std::get<0>(attention(x, x, x)) + std::get<0>(attention(x, y, y, padding)) +
           std::get<1>(attention(x, y, -y)).square().sum(2).t().unsqueeze(2);
  });
  nn::Transformer transformer(nn::TransformerOptions(8, 2, 1, 1).dim_feedforward(8));
  expect_transformer_agrees(transformer, [&](Tensor x, Tensor y) {
    return transformer(x, y, Tensor(),
                       nn::TransformerImpl::generate_square_subsequent_mask(y.size(0)));
  });
}

}  // namespace
