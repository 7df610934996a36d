#include "onnx/cases.h"

namespace onnx_cases {

namespace {

using Sizes = std::array<int64_t, 3>;
constexpr Sizes example_sizes{2, 8, 6};

Tensors random_inputs(const Case& tried, const Sizes& sizes) {
  Tensors tensors;
  for (const Input& input : tried.inputs) {
    std::vector<int64_t> shape = input.shape;
    for (int64_t& size : shape) size = size < 0 ? sizes[-size - 1] : size;
    tensors.push_back(input.vocabulary ? torch::randint(input.vocabulary, shape)
                                       : torch::randn(shape));
  }
  return tensors;
}

void export_case(const Case& tried, const std::filesystem::path& path) {
  fulgur::OnnxOptions options{.batch_axis = std::nullopt};
  for (size_t i = 0; i < tried.inputs.size(); ++i) {
    const std::vector<int64_t>& shape = tried.inputs[i].shape;
    for (int64_t dim = 0; dim < std::ssize(shape); ++dim) {
      if (shape[dim] >= 0) continue;
      options.dynamic_axes.push_back(
          {.axis = dim,
           .input = "input_" + std::to_string(i),
           .name = std::array{"batch", "length", "width"}[-shape[dim] - 1]});
    }
  }
  const auto as_list = [](const Tensors& tensors) {
    return fulgur::list({tensors.begin(), tensors.end()});
  };
  torch::nn::Module nothing;
  fulgur::export_onnx(
      nothing, [&](const fulgur::Tree& inputs) { return as_list(tried.function(inputs.leaves())); },
      as_list(random_inputs(tried, example_sizes)), path, options);
}

void compare(const Case& tried, const std::filesystem::path& path) {
  export_case(tried, path);
  const support::OnnxModel model(path);
  int compared = 0;
  // The exporter tries none of the sizes above 10.
  for (const Sizes sizes : {Sizes{1, 1, 1}, {1, 13, 22}, {11, 30, 19}, {3, 44, 20}, {1, 20, 14}}) {
    const Tensors inputs = random_inputs(tried, sizes);
    Tensors copies, expected;
    for (const Tensor& input : inputs) copies.push_back(input.clone());
    try {
      expected = tried.function(copies);
    } catch (const c10::Error&) {
      continue;
    }
    ++compared;
    const Tensors got = model.run(inputs);
    ASSERT_EQ(got.size(), expected.size());
    for (size_t i = 0; i < got.size(); ++i) {
      ASSERT_LE(support::largest_difference({got[i]}, {expected[i]}), 1e-4)
          << "output " << i << " at " << testing::PrintToString(sizes) << ": " << got[i].sizes()
          << " against " << expected[i].sizes();
    }
  }
  EXPECT_GE(compared, 2);
}

}  // namespace

Input tokens(Input input, int64_t vocabulary) {
  input.vocabulary = vocabulary;
  return input;
}

std::function<Tensor(Tensor)> layer(torch::nn::AnyModule module) {
  const torch::NoGradGuard no_grad;
  module.ptr()->eval();
  for (const Tensor& parameter : module.ptr()->parameters()) parameter.normal_(0, 0.3);
  for (const Tensor& buffer : module.ptr()->buffers()) {
    if (buffer.is_floating_point()) buffer.uniform_(0.5, 1.5);
  }
  return [module](Tensor x) mutable { return module.forward(std::move(x)); };
}

void expect_agreement(const std::vector<Case>& cases) {
  const torch::NoGradGuard no_grad;
  const support::TempDir folder;
  for (const Case& tried : cases) {
    const testing::ScopedTrace trace(tried.line.file_name(), static_cast<int>(tried.line.line()),
                                     "");
    torch::manual_seed(0);
    EXPECT_NO_THROW(compare(tried, folder.path() / "model.onnx"));
  }
}

std::string refusal_of(const Case& refused) {
  const support::TempDir folder;
  torch::manual_seed(0);
  std::string error =
      support::error_of([&] { export_case(refused, folder.path() / "model.onnx"); });
  EXPECT_TRUE(std::filesystem::is_empty(folder.path()));
  return error;
}

}  // namespace onnx_cases
