// Frozen: see ../README.md. The export to ONNX.
#include <fulgur/fulgur.h>
#include <fulgur/onnx.h>

#include <fstream>
#include <iterator>

#include "../0.1/expect.inc"

using namespace fulgur;

struct Encoder : torch::nn::Module {
  torch::nn::Embedding words = register_module("words", torch::nn::Embedding(10, 4));

  std::tuple<torch::Tensor, torch::Tensor> forward(torch::Tensor tokens, torch::Tensor mask) {
    const torch::Tensor x = words(tokens) * mask.unsqueeze(2);
    return {x, x.sum(1) / tokens.size(1)};
  }
};

bool mentions(const char* path, const std::vector<std::string>& names) {
  std::ifstream file(path, std::ios::binary);
  const std::string bytes{std::istreambuf_iterator<char>(file), {}};
  for (const std::string& name : names) {
    if (bytes.find(name) == std::string::npos) return false;
  }
  return true;
}

int main() {
  torch::nn::Sequential policy(torch::nn::Linear(4, 8), torch::nn::Dropout(),
                               torch::nn::Linear(8, 2));
  const torch::Tensor state = torch::randn({1, 4});
  export_onnx(policy, state, "policy.onnx");
  EXPECT(mentions("policy.onnx", {"input", "output", "batch", "0.weight", "2.bias"}));
  EXPECT(policy->is_training());

  export_onnx(policy.ptr(), state, "fixed.onnx", {.batch_axis = std::nullopt});
  EXPECT(mentions("fixed.onnx", {"0.weight"}) && !mentions("fixed.onnx", {"batch"}));

  Encoder encoder;
  const DynamicAxis length{.axis = 1, .input = "ids", .max = 32, .min = 2, .name = "length"};
  const OnnxOptions options{
      .batch_axis = 0,
      .dynamic_axes = {length, {.axis = -1, .input = "attended", .name = "length"}},
      .input_names = {"ids", "attended"},
      .output_names = {"vectors", "summary"}};
  export_onnx(encoder, list({torch::randint(10, {2, 5}), torch::ones({2, 5})}), "encoder.onnx",
              options);
  EXPECT(mentions("encoder.onnx",
                  {"ids", "attended", "vectors", "summary", "length", "words.weight"}));

  const auto probabilities = [&](const Tree& in) {
    return dict({{"probabilities", policy->forward(in["state"].tensor()).softmax(1)}});
  };
  export_onnx(*policy, probabilities, dict({{"state", state}}), "named.onnx");
  EXPECT(mentions("named.onnx", {"state", "probabilities", "Softmax"}));

  const auto branching = [&](const Tree& in) {
    const torch::Tensor x = in.tensor();
    return policy->forward(x.sum().item<float>() > 0 ? x : -x);
  };
  EXPECT(is_refused([&] { export_onnx(*policy, branching, state, "branching.onnx"); }));
  EXPECT(!std::filesystem::exists("branching.onnx"));
}
