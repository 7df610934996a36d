// Usage: onnx_models FOLDER. Exports six models there, and compares ONNX Runtime with LibTorch at
// sizes that the exporter has not seen. The folder must hold resnet18.pt2 and minilm.pt2.
#include <fulgur/exported/exported_module.h>
#include <fulgur/fulgur.h>
#include <fulgur/onnx.h>

#include <chrono>
#include <format>
#include <iostream>

#include "cartpole/cartpole.h"
#include "char_transformer/transformer.h"
#include "digits/digits.h"
#include "onnx/runtime/runtime.h"

// The examples' own models. In a namespace, their `main` is an ordinary function.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wreturn-type"
namespace demo {
#include "digits/main.cpp"
}
namespace cartpole {
#include "cartpole/main.cpp"
}
#pragma GCC diagnostic pop

namespace {

namespace nn = torch::nn;
using fulgur::Tree;

struct SequenceClassifier : nn::Module {
  nn::Embedding words = register_module("words", nn::Embedding(100, 32));
  nn::LSTM lstm = register_module(
      "lstm", nn::LSTM(nn::LSTMOptions(32, 64).num_layers(2).dropout(0.1).batch_first(true)));
  nn::Linear head = register_module("head", nn::Linear(64, 4));

  torch::Tensor forward(const torch::Tensor& text) {
    return head(std::get<0>(lstm(words(text))).select(1, text.size(1) - 1));
  }
};

struct Size {
  int64_t batch, length = 0;
};

class Comparison {
 public:
  explicit Comparison(std::filesystem::path folder) : folder_(std::move(folder)) {
    std::cout << std::format("{:<18}{:>7}{:>10}{:>12}  {}\n", "Model", "Nodes", "Export",
                             "Difference", "Sizes");
  }

  /// The first size is the example's.
  void add(const std::string& name, nn::Module& module,
           const std::function<Tree(const Tree&)>& forward, const std::function<Tree(Size)>& inputs,
           const std::vector<Size>& sizes, const fulgur::OnnxOptions& options = {}) {
    const std::filesystem::path path = folder_ / (name + ".onnx");
    const auto start = std::chrono::steady_clock::now();
    fulgur::export_onnx(module, forward, inputs(sizes[0]), path, options);
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;

    const support::OnnxModel model(path);
    const torch::NoGradGuard no_grad;
    module.eval();
    double difference = 0;
    for (const Size size : sizes) {
      const Tree given = inputs(size);
      difference = std::max(difference, support::largest_difference(model.run(given.leaves()),
                                                                    forward(given).leaves()));
    }
    agrees_ &= difference <= 1e-4;
    std::cout << std::format("{:<18}{:>7}{:>8.1f} s{:>12.1e}  {}\n", name, model.operators.size(),
                             time.count(), difference, model.description)
              << std::flush;
  }

  bool agrees() const { return agrees_; }

 private:
  std::filesystem::path folder_;
  bool agrees_ = true;
};

template <class Model>
std::function<Tree(const Tree&)> forward_of(Model& model) {
  return [&](const Tree& x) { return model.forward(x.tensor()); };
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) return std::cerr << "usage: onnx_models FOLDER\n", 2;
  const std::filesystem::path folder = argv[1];
  fulgur::seed_everything(0);
  const fulgur::OnnxOptions with_length{.dynamic_axes = {{.axis = 1, .name = "length"}}};
  const auto text = [](Size size) { return torch::randint(60, {size.batch, size.length}); };

  const Digits digits = load_digits();
  demo::Classifier classifier;
  fulgur::Trainer({.channels_last = true, .default_root_dir = folder, .max_epochs = 2})
      .fit(classifier, fulgur::DataLoader(fulgur::TensorDataset({digits.images, digits.labels}),
                                          {.batch_size = 32, .shuffle = true}));
  Comparison comparison(folder);
  comparison.add("digits", classifier, forward_of(classifier),
                 [&](Size size) { return digits.images.slice(0, 0, size.batch); },
                 {{2}, {1}, {11}, {1797}});

  cartpole::Agent agent;
  comparison.add("cartpole", agent, forward_of(*agent.policy),
                 [](Size size) { return torch::randn({size.batch, 4}); }, {{1}, {11}, {5000}});

  SequenceClassifier lstm;
  comparison.add("lstm", lstm, forward_of(lstm), text, {{2, 10}, {1, 1}, {11, 45}, {1, 700}},
                 with_length);

  Transformer transformer(60, 64, 48);
  comparison.add("char_transformer", transformer, forward_of(transformer), text,
                 {{2, 64}, {1, 1}, {11, 45}, {1, 13}}, with_length);

  // Dim.DYNAMIC leaves guards on the parity of the height and width, which the model does not need.
  fulgur::ExportedModule resnet =
      fulgur::load_exported(folder / "resnet18.pt2", {.check_guards = false});
  comparison.add(
      "resnet18", *resnet, forward_of(*resnet),
      [](Size size) { return torch::randn({size.batch, 3, size.length, size.length + 8}); },
      {{2, 224}, {1, 101}, {11, 160}},
      {.dynamic_axes = {{.axis = 2, .name = "height"}, {.axis = 3, .name = "width"}}});

  fulgur::ExportedModule minilm = fulgur::load_exported(folder / "minilm.pt2");
  const auto sentences = [](Size size) {
    const torch::Tensor mask = torch::ones({size.batch, size.length}, torch::kLong);
    mask[0].slice(0, size.length / 2 + 1) = 0;
    return fulgur::dict(
        {{"input_ids", torch::randint(1000, 20000, mask.sizes())}, {"attention_mask", mask}});
  };
  comparison.add(
      "minilm", *minilm, [&](const Tree& given) { return minilm->call(given); }, sentences,
      {{2, 16}, {1, 10}, {11, 45}, {1, 400}}, with_length);

  std::cout << (comparison.agrees() ? "All pass ONNX's checker, and ONNX Runtime agrees to 1e-4\n"
                                    : "ONNX Runtime differs by more than 1e-4\n");
  return comparison.agrees() ? 0 : 1;
}
