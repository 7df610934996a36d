#include "onnx/cases.h"

namespace {

using namespace onnx_cases;
using support::error_of;
using support::Mentions;
using support::OnnxModel;
using testing::ElementsAre;
namespace nn = torch::nn;

class OnnxExport : public testing::Test {
 protected:
  void SetUp() override { torch::manual_seed(0); }

  support::TempDir folder;
  std::filesystem::path path = folder.path() / "model.onnx";
};

struct Tagger : nn::Module {
  Tagger() { head->weight.set_data(words->weight); }

  std::tuple<Tensor, Tensor> forward(const Tensor& text, const Tensor& mask) {
    calls.add_(1);
    const Tensor x = dropout(words(text) + positions.slice(0, 0, text.size(1))) * mask.unsqueeze(2);
    return {head(x), norm(x.sum(1))};
  }

  nn::Embedding words = register_module("words", nn::Embedding(50, 8));
  nn::Linear head = register_module("head", nn::Linear(8, 50));
  nn::Dropout dropout = register_module("dropout", nn::Dropout(0.5));
  nn::BatchNorm1d norm = register_module("norm", nn::BatchNorm1d(8));
  Tensor positions = register_parameter("positions", torch::randn({16, 8}));
  Tensor calls = register_buffer("calls", torch::zeros({}));
};

fulgur::Tree text_of(int64_t rows, int64_t columns) {
  return fulgur::dict({{"text", torch::randint(50, {rows, columns})},
                       {"mask", torch::rand({rows, columns}) > 0.2}});
}

TEST_F(OnnxExport, ASequentialNeedsNoOptions) {
  nn::Sequential model(nn::Linear(4, 8), nn::ReLU(), nn::Linear(8, 2));
  fulgur::export_onnx(model, torch::randn({1, 4}), folder.path() / "new" / "model.onnx");
  const OnnxModel exported(folder.path() / "new" / "model.onnx");
  EXPECT_THAT(exported.inputs, ElementsAre("input[batch, 4]"));
  EXPECT_THAT(exported.outputs, ElementsAre("output[batch, 2]"));
  EXPECT_THAT(exported.operators, ElementsAre("Transpose", "Gemm", "Relu", "Transpose", "Gemm"));
  EXPECT_THAT(exported.initializers,
              testing::UnorderedElementsAre("0.weight", "0.bias", "2.weight", "2.bias"));
  EXPECT_EQ(exported.description, "Recorded with batch from 1 to 4099");
  const Tensor x = torch::randn({10, 4});
  EXPECT_LE(support::largest_difference(exported.run({x}), {model->forward(x)}), 1e-5);
}

TEST_F(OnnxExport, NamesAxesAndTiedWeightsAtTheModulesLongestLength) {
  Tagger model;
  fulgur::export_onnx(
      model, text_of(1, 16), path,
      {.dynamic_axes = {{.axis = 1, .name = "length"}}, .output_names = {"logits", "summary"}});
  const OnnxModel exported(path);
  EXPECT_THAT(exported.inputs, ElementsAre("text[batch, length]", "mask[batch, length]"));
  EXPECT_THAT(exported.outputs, ElementsAre("logits[batch, length, 50]", "summary[batch, 8]"));
  EXPECT_THAT(exported.initializers,
              testing::IsSupersetOf({"words.weight", "positions", "norm.running_var"}));
  EXPECT_THAT(exported.initializers, testing::Not(testing::Contains("head.weight")));
  model.eval();
  const Tensors x = text_of(10, 13).leaves();
  const auto [logits, summary] = model.forward(x[0], x[1]);
  EXPECT_LE(support::largest_difference(exported.run(x), {logits, summary}), 1e-4);
}

TEST_F(OnnxExport, LeavesTheModuleTheExampleAndTheRandomStateAsTheyWere) {
  const auto model = std::make_shared<Tagger>();
  model->head->eval();
  const Tensor weights = support::weights_of(*model), x = torch::randn({3, 8}),
               original = x.clone();
  const Tensor state = at::detail::getDefaultCPUGenerator().get_state();
  Tensor kept;
  const auto forward = [&](const fulgur::Tree& in) {
    model->calls.add_(1);
    kept = in.tensor().relu_() + torch::randn_like(in.tensor());
    nn::BatchNorm1d& norm = model->norm;
    return torch::batch_norm(kept, {}, {}, norm->running_mean, norm->running_var, true, 0.1, 1e-5,
                             false);
  };
  fulgur::export_onnx(*model, forward, x, path);
  EXPECT_EQ(support::distance(support::weights_of(*model), weights), 0);
  EXPECT_TRUE(x.equal(original));
  EXPECT_TRUE(at::detail::getDefaultCPUGenerator().get_state().equal(state));
  EXPECT_TRUE(model->is_training() && model->dropout->is_training() && !model->head->is_training());
  EXPECT_TRUE(std::isfinite(*kept.data_ptr<float>()));
  EXPECT_THAT(OnnxModel(path).operators, testing::Contains("RandomNormalLike"));
}

TEST_F(OnnxExport, TakesTreesVectorsAndNestedTuples) {
  struct WithTree : nn::Module {
    fulgur::Tree forward(const fulgur::Tree& in) {
      return fulgur::dict({{"twice", 2 * in["x"].tensor()}});
    }
  };
  fulgur::export_onnx(WithTree(), fulgur::dict({{"x", torch::ones({2, 3})}}), path);
  EXPECT_THAT(OnnxModel(path).outputs, ElementsAre("twice[batch, 3]"));

  struct WithVector : nn::Module {
    Tensors forward(const Tensors& in) { return {in[0] * in[1], in[0], in[0]}; }
  };
  fulgur::export_onnx(WithVector(), fulgur::list({torch::ones({2, 3}), torch::ones(3)}), path);
  EXPECT_THAT(OnnxModel(path).inputs, ElementsAre("input_0[batch, 3]", "input_1[3]"));

  fulgur::export_onnx(nn::LSTM(3, 2), torch::ones({4, 1, 3}), path, {.batch_axis = 1});
  EXPECT_THAT(
      OnnxModel(path).outputs,
      ElementsAre("output_0[4, batch, 2]", "output_1_0[1, batch, 2]", "output_1_1[1, batch, 2]"));
}

TEST_F(OnnxExport, ARangeExcusesABranchAndTheGraphEnforcesIt) {
  nn::Module nothing;
  const auto forward = [](const fulgur::Tree& in) {
    return in.tensor().size(0) > 20 ? -in.tensor() : in.tensor().sum(1, true).squeeze();
  };
  fulgur::export_onnx(nothing, forward, torch::ones({4, 3}), path,
                      {.dynamic_axes = {{.max = 20, .min = 2, .name = "batch"}}});
  const OnnxModel exported(path);
  EXPECT_EQ(
      support::largest_difference(exported.run({torch::ones({20, 3})}), {torch::full({20}, 3.0)}),
      0);
  EXPECT_THAT([&] { exported.run({torch::ones({21, 3})}); },
              testing::ThrowsMessage<std::exception>(Mentions("batch must be at most 20")));
  EXPECT_THAT([&] { exported.run({torch::ones({1, 3})}); },
              testing::ThrowsMessage<std::exception>(Mentions("batch must be at least 2")));
}

TEST_F(OnnxExport, ACacheMayStartEmpty) {
  nn::Module nothing;
  const auto forward = [](const fulgur::Tree& in) {
    const auto [x, past] = in.tensors<2>();
    return torch::cat({past, x + past.size(1)}, 1);
  };
  fulgur::export_onnx(
      nothing, forward, fulgur::dict({{"x", torch::ones({1, 1})}, {"past", torch::ones({1, 0})}}),
      path, {.dynamic_axes = {{.axis = 1, .input = "past", .min = 0, .name = "seen"}}});
  for (const int64_t seen : {0, 10}) {
    const fulgur::Tree in = fulgur::list({torch::randn({3, 1}), torch::randn({3, seen})});
    EXPECT_LE(support::largest_difference(OnnxModel(path).run(in.leaves()), {forward(in)}), 1e-6);
  }
}

TEST_F(OnnxExport, BadOptionsAreNamed) {
  Tagger model;
  const auto error_with = [&](const fulgur::OnnxOptions& options) {
    return error_of([&] { fulgur::export_onnx(model, text_of(2, 5), path, options); });
  };
  EXPECT_THAT(error_with({.batch_axis = 2}), Mentions("batch_axis is 2"));
  EXPECT_THAT(error_with({.dynamic_axes = {{.axis = 1}}}), Mentions("has no name"));
  EXPECT_THAT(error_with({.dynamic_axes = {{.axis = 2, .name = "t"}}}), Mentions("no such axis"));
  EXPECT_THAT(error_with({.dynamic_axes = {{.input = "txt", .name = "t"}}}),
              Mentions("txt", "text, mask"));
  EXPECT_THAT(error_with({.dynamic_axes = {{.axis = 1, .max = 4, .name = "t"}}}),
              Mentions("size 5", "max is 4"));
  EXPECT_THAT(error_with({.dynamic_axes = {{.name = "t"}, {.axis = 1, .name = "t"}}}),
              Mentions("size 2", "but 5"));
  EXPECT_THAT(error_with({.dynamic_axes = {{.axis = 1, .input = "text", .name = "t"}}}),
              Mentions("\"t\" cannot be dynamic", "every axis that shares the size", "must match"));
  EXPECT_THAT(error_with({.input_names = {"a"}}), Mentions("input_names has 1"));
  EXPECT_THAT(error_with({.output_names = {"a", "text"}}), Mentions("\"text\" is used twice"));
  EXPECT_THAT(error_of([&] { fulgur::export_onnx(model, torch::ones(2), path); }),
              Mentions("1 tensor"));
  EXPECT_THAT(error_of([&] { fulgur::export_onnx(model, text_of(2, 5), folder.path()); }),
              Mentions("not the path of a file"));
  EXPECT_THROW(fulgur::export_onnx(model, text_of(2, 17), path), c10::Error);
  EXPECT_TRUE(model.is_training());
  EXPECT_TRUE(std::filesystem::is_empty(folder.path()));
}

const Input grid{batch, length};

TEST(OnnxRefusals, ReadsOfValues) {
  EXPECT_THAT(refusal_of({{grid}, [](Tensor x) { return x.sum().item<float>() > 0 ? x : -x; }}),
              Mentions("aten::item", "torch::where"));
  EXPECT_THAT(refusal_of({{grid}, [](Tensor x) { return x.any().is_nonzero() ? x : -x; }}),
              Mentions("aten::is_nonzero"));
  EXPECT_THAT(refusal_of({{grid}, [](Tensor x) { return x.equal(x.abs()) ? x : -x; }}),
              Mentions("aten::equal"));
  EXPECT_THAT(refusal_of({{grid}, [](Tensor x) { return x.allclose(-x) ? x : -x; }}),
              Mentions("aten::allclose"));
  EXPECT_THAT(refusal_of({{grid}, [](Tensor x) { return x * *x.data_ptr<float>(); }}),
              Mentions("data_ptr"));
  EXPECT_THAT(refusal_of({{grid},
                          [](Tensor x) {
                            const Tensor sums = torch::zeros({x.size(0)}).add_(x.sum(1));
                            return x * sums.accessor<float, 1>()[0];
                          }}),
              Mentions("accessor"));
  EXPECT_THAT(refusal_of({{grid},
                          [](Tensor x) {
                            try {
                              return x * x.max().item();
                            } catch (const std::exception&) {
                              return x;
                            }
                          }}),
              Mentions("aten::item"));
  EXPECT_THAT(refusal_of({{grid}, [](Tensor x) { return x * torch::rand({}).item(); }}),
              Mentions("aten::item"));
}

TEST(OnnxRefusals, ReadsThroughAnOlderPointer) {
  EXPECT_THAT(refusal_of({{grid},
                          [](Tensor x) {
                            float first = 0;
                            torch::from_blob(&first, {}).copy_(x[0][0]);
                            return first > 1000 ? x : -x;
                          }}),
              Mentions("aten::copy", "from_blob"));
  EXPECT_THAT(refusal_of({{grid},
                          [](Tensor x) {
                            const Tensor copy = torch::zeros({});
                            const float* first = copy.data_ptr<float>();
                            copy.copy_(x[0][0]);
                            return *first > 0 ? x : -x;
                          }}),
              Mentions("other values", "pointer"));
}

TEST_F(OnnxExport, RefusesAFunctionThatCapturesTheExample) {
  nn::Module nothing;
  const Tensor x = torch::randn({1, 3}), mask = torch::rand({1, 3});
  const fulgur::Tree example = fulgur::dict({{"x", x}, {"mask", mask}});
  const auto mistaken = [&](const fulgur::Tree& in) { return in["x"].tensor() * mask; };
  EXPECT_THAT(error_of([&] { fulgur::export_onnx(nothing, mistaken, example, path); }),
              Mentions("\"mask\"", "the example itself"));
  // An input may be ignored, or be compared with the example.
  const auto meant = [&](const fulgur::Tree& in) { return in["x"].tensor() - x; };
  fulgur::export_onnx(nothing, meant, example, path);
  EXPECT_EQ(support::largest_difference(OnnxModel(path).run({2 * x, mask}), {x}), 0);
}

TEST(OnnxRefusals, ShapesThatDependOnValues) {
  EXPECT_THAT(refusal_of({{grid}, [](Tensor x) { return x * x.nonzero().size(0); }}),
              Mentions("aten::nonzero", "shape"));
  EXPECT_THAT(refusal_of({{grid}, [](Tensor x) { return x.index({x > 0}); }}),
              Mentions("aten::index", "shape"));
  EXPECT_THAT(refusal_of({{grid}, [](Tensor x) { return torch::one_hot(x.argmax(1)); }}),
              Mentions("aten::one_hot"));
}

TEST(OnnxRefusals, LoopsAndBranchesOnSizes) {
  EXPECT_THAT(refusal_of({{grid},
                          [](Tensor x) {
                            Tensor h = x.select(1, 0);
                            for (int64_t t = 1; t < x.size(1); ++t) h = h.tanh() + x.select(1, t);
                            return h;
                          }}),
              Mentions("length = ", "aten::tanh", "loop"));
  EXPECT_THAT(refusal_of({{grid}, [](Tensor x) { return x.size(0) == 1 ? x.sin() : x.cos(); }}),
              Mentions("batch = 1", "aten::sin", "aten::cos"));
  EXPECT_THAT(
      refusal_of({{grid}, [](Tensor x) { return x.size(1) > 1000 ? x.clamp(-99, 99) : x; }}),
      Mentions("length = 1031", "aten::clamp"));
  EXPECT_THAT(refusal_of({{grid}, [](Tensor x) { return x.size(1) > 100 ? x.slice(1, 1) : x; }}),
              Mentions("length = ", "aten::slice"));
  EXPECT_THAT(
      refusal_of({{grid, grid}, [](Tensor x, Tensor y) { return x.size(1) > 9 ? x - y : y - x; }}),
      Mentions("length = ", "aten::sub"));
  EXPECT_THAT(refusal_of({{grid}, [](Tensor x) { return x.numel() > 100'000 ? x.sin() : x; }}),
              Mentions("length = ", "aten::sin"));
  for (const int64_t window : {11, 13, 14, 15, 100}) {
    EXPECT_THAT(refusal_of({{grid}, [=](Tensor x) { return x.size(1) % window ? x : x.sin(); }}),
                Mentions("length = ", "aten::sin"));
  }
  EXPECT_THAT(refusal_of({{{batch, 1}}, [](Tensor x) { return x.squeeze(); }}),
              Mentions("aten::squeeze", "batch = 1"));
  EXPECT_THAT(
      refusal_of({{grid}, [](Tensor x) { return x.view({2, -1}).softmax(1).view({2, 8}); }}),
      Mentions("cannot be dynamic", "is invalid"));
}

TEST(OnnxRefusals, NumbersAndTensorsThatNoFormulaGives) {
  EXPECT_THAT(refusal_of({{grid}, [](Tensor x) { return x * (x.size(1) > 100 ? 2 : 3); }}),
              Mentions("aten::mul", "\"length\""));
  EXPECT_THAT(refusal_of({{grid}, [](Tensor x) { return x * std::sin(x.size(0)); }}),
              Mentions("aten::mul", "\"batch\""));
  EXPECT_THAT(refusal_of({{{batch, 1, length}},
                          [](Tensor x) { return torch::avg_pool1d(x, (x.size(2) + 1) / 2); }}),
              Mentions("kernel_size", "aten::avg_pool1d", "\"length\""));
  EXPECT_THAT(
      refusal_of(
          {{grid}, [](Tensor x) { return x * torch::tensor(std::vector<float>(x.size(1), 2)); }}),
      Mentions("without operators", "length = "));
}

TEST(OnnxRefusals, State) {
  const Tensor total = torch::zeros({});
  EXPECT_THAT(refusal_of({{grid}, [&](Tensor x) { return total.add_(x.sum()) * x; }}),
              Mentions("keeps no state"));
  EXPECT_EQ(total.item<float>(), 0);
  Tensor last = torch::zeros({});
  EXPECT_THAT(refusal_of({{{3}}, [&](Tensor x) { return last = last + x.sum(); }}),
              Mentions("from one call to the next"));
  int calls = 0;
  EXPECT_THAT(refusal_of({{{3}}, [&](Tensor x) { return x * ++calls; }}),
              Mentions("aten::mul", "from one call to the next"));
}

TEST(OnnxRefusals, WhatIsKeptOfAnEarlierInput) {
  Tensor previous = torch::zeros({}), scale, peak = torch::ones({});
  EXPECT_THAT(refusal_of({{grid}, [&](Tensor x) { return x - std::exchange(previous, x[0][0]); }}),
              Mentions("keeps no state"));
  EXPECT_THAT(refusal_of({{grid},
                          [&](Tensor x) {
                            if (!scale.defined()) scale = x.abs().max();
                            return x / scale;
                          }}),
              Mentions("keeps no state"));
  EXPECT_THAT(
      refusal_of({{grid}, [&](Tensor x) { return x * std::exchange(peak, x[0][0]).abs().item(); }}),
      Mentions("aten::item"));
  // It may be kept for others to look at.
  expect_agreement({{{grid}, [&](Tensor x) { return (previous = x.softmax(1)) * x; }}});
}

TEST_F(OnnxExport, AFailureLeavesTheFileAndTheModuleAsTheyWere) {
  Tagger model;
  fulgur::export_onnx(model, text_of(2, 5), path);
  const std::string bytes = support::read_file(path);
  const Tensor weights = support::weights_of(model);
  const auto forward = [&](const fulgur::Tree& in) {
    ++*model.calls.data_ptr<float>();
    model.positions.set_data(model.positions + in.tensor().sum());
    return in.tensor() + model.positions[0];
  };
  EXPECT_THAT(error_of([&] { fulgur::export_onnx(model, forward, torch::ones({2, 8}), path); }),
              Mentions("keeps no state"));
  EXPECT_EQ(support::read_file(path), bytes);
  EXPECT_EQ(support::distance(support::weights_of(model), weights), 0);
  EXPECT_EQ(model.calls.item<float>(), 0);
  EXPECT_TRUE(model.is_training());
}

TEST(OnnxRefusals, OperatorsWithoutAConversion) {
  EXPECT_THAT(refusal_of({{grid}, [](Tensor x) { return x.lgamma(); }}),
              Mentions("aten::lgamma", "no ONNX conversion"));
  EXPECT_THAT(refusal_of({{grid}, [](Tensor x) { return torch::fft::rfft(x).abs(); }}),
              Mentions("aten::fft_rfft"));
  EXPECT_THAT(refusal_of({{grid}, [](Tensor x) { return torch::dropout(x, 0.5, true); }}),
              Mentions("aten::dropout", "is_training()"));
  EXPECT_THAT(refusal_of({{grid}, [](Tensor x) { return torch::max_pool1d_with_indices(x, 1); }}),
              Mentions("result 1", "aten::max_pool1d_with_indices"));
  EXPECT_THAT(refusal_of({{{batch, 1, length}},
                          [](Tensor x) {
                            return torch::upsample_nearest1d(x, at::IntArrayRef{5},
                                                             std::optional(2.0));
                          }}),
              Mentions("aten::upsample_nearest1d", "output size"));
  // Unless the outputs do not need them.
  expect_agreement({{{grid}, [](Tensor x) { return x.lgamma().defined() ? x + 1 : x; }}});
}

}  // namespace
