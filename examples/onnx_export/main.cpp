// Trains a CNN on handwritten digits, and exports it for examples/onnx_serve:
// ./run example onnx_export [FILE]
#include <fulgur/fulgur.h>
#include <fulgur/onnx.h>

#include <iostream>

#include "../digits/digits.h"

namespace nn = torch::nn;

struct Classifier : fulgur::Module {
  nn::Sequential layers = register_module(
      "layers", nn::Sequential(nn::Conv2d(nn::Conv2dOptions(1, 16, 3).padding(1)), nn::ReLU(),
                               nn::MaxPool2d(2), nn::Flatten(), nn::Linear(16 * 4 * 4, 10)));

  torch::Tensor forward(const torch::Tensor& images) { return layers->forward(images).softmax(1); }

  fulgur::Output training_step(const fulgur::Batch& batch, fulgur::Step& step) override {
    auto [images, labels] = batch.tensors<2>();
    auto loss = nn::functional::cross_entropy(layers->forward(images), labels);
    step.log("train_loss", loss, {.prog_bar = true});
    return loss;
  }

  void configure_optimizers(fulgur::Optimizers& optimizers) override {
    optimizers.add<torch::optim::Adam>(parameters(), 1e-2);
  }
};

int main(int argc, char** argv) {
  const std::string path = argc > 1 ? argv[1] : "digits.onnx";
  fulgur::seed_everything(0);
  auto [images, labels] = load_digits();
  Classifier model;
  fulgur::Trainer({.max_epochs = 5})
      .fit(model, fulgur::DataLoader(fulgur::TensorDataset({images, labels}),
                                     {.batch_size = 32, .shuffle = true}));

  auto example = images.slice(0, 0, 1).to(model.parameters().front().device());
  fulgur::export_onnx(model, example, path,
                      {.input_names = {"images"}, .output_names = {"probabilities"}});
  std::cout << "Wrote " << path << ". Serve it with:\n./run example onnx_serve " << path
            << " < examples/onnx_serve/drawings.txt\n";
}
