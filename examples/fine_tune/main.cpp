// Pre-trains on the digits 0 to 4, then fine-tunes on a few of 5 to 9, at first with the backbone
// frozen: ./run example fine_tune
#include <fulgur/fulgur.h>

#include <format>
#include <iostream>

#include "../digits/digits.h"

namespace nn = torch::nn;

struct Classifier : fulgur::Module {
  nn::Sequential backbone = register_module(
      "backbone", nn::Sequential(nn::Conv2d(nn::Conv2dOptions(1, 32, 3).padding(1)),
                                 nn::MaxPool2d(2), nn::BatchNorm2d(32), nn::ReLU(), nn::Flatten()));
  nn::Linear head = register_module("head", nn::Linear(32 * 4 * 4, 5));
  fulgur::Accuracy accuracy{{.num_classes = 5}};
  fulgur::F1Score f1{{.average = fulgur::Average::macro, .num_classes = 5}};

  fulgur::Output training_step(const fulgur::Batch& batch, fulgur::Step& step) override {
    auto [images, labels] = batch.tensors<2>();
    auto loss = torch::cross_entropy_loss(head(backbone->forward(images)), labels);
    step.log("train_loss", loss, {.prog_bar = true});
    return loss;
  }

  fulgur::Output validation_step(const fulgur::Batch& batch, fulgur::Step& step) override {
    auto [images, labels] = batch.tensors<2>();
    auto logits = head(backbone->forward(images));
    accuracy.update(logits, labels);
    f1.update(logits, labels);
    step.log("val_accuracy", accuracy, {.prog_bar = true});
    step.log("val_f1", f1);
    return {};
  }

  // The backbone gets a lower rate than the head.
  void configure_optimizers(fulgur::Optimizers& optimizers) override {
    using torch::optim::AdamOptions;
    std::vector<torch::optim::OptimizerParamGroup> groups;
    groups.emplace_back(backbone->parameters(), std::make_unique<AdamOptions>(2e-3));
    groups.emplace_back(head->parameters(), std::make_unique<AdamOptions>(1e-2));
    optimizers.add<torch::optim::Adam>(groups).schedule(fulgur::OneCycleLR());
  }
};

int main() {
  fulgur::seed_everything(0);
  const Digits digits = load_digits();
  const auto loader = [&](const torch::Tensor& rows, bool shuffle) {
    return fulgur::DataLoader(
        fulgur::TensorDataset({digits.images.index({rows}), digits.labels.index({rows}) % 5}),
        {.batch_size = 25, .shuffle = shuffle});
  };
  auto low = digits.labels.lt(5).nonzero().squeeze(1),
       high = digits.labels.ge(5).nonzero().squeeze(1);
  high = high.index({torch::randperm(high.size(0))});

  Classifier pretrained;
  fulgur::Trainer pretraining({.max_epochs = 3});
  auto& saved = pretraining.add_callback(fulgur::ModelCheckpoint());
  pretraining.fit(pretrained, loader(low, /*shuffle=*/true));

  Classifier model;
  fulgur::load_weights(model, saved.last_model_path());
  model.head->reset_parameters();
  fulgur::Trainer trainer({.log_every_n_steps = 1, .max_epochs = 12});
  trainer.add_callback(fulgur::Freeze({.modules = {"backbone"}, .until = 8}));
  trainer.add_callback(fulgur::LearningRateMonitor());
  auto result = trainer.fit(model, loader(high.slice(0, 0, 100), /*shuffle=*/true),
                            loader(high.slice(0, 100), /*shuffle=*/false));

  std::cout << std::format("From 100 new images: accuracy {:.1f}%, macro F1 {:.3f}\n",
                           100 * result.metrics()["val_accuracy"], result.metrics()["val_f1"]);
}
