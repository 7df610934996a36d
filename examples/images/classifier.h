#pragma once

#include <fulgur/fulgur.h>

#include "recipe.h"

namespace nn = torch::nn;

/// Four convolutions and a linear head.
class Classifier final : public fulgur::Module {
 public:
  Classifier(const Recipe& recipe, double lr) : lr_(lr) {
    fulgur::State hparams = recipe.to_state();
    hparams.set("lr", lr);
    save_hyperparameters(hparams);
    add_stage(3, 16, nn::MaxPool2d(2));
    add_stage(16, 32, nn::MaxPool2d(2));
    add_stage(32, 64, nn::MaxPool2d(2));
    // Pooling over the whole image finds a thing anywhere, after few examples of it.
    add_stage(64, 128, nn::AdaptiveMaxPool2d(1));
    net_->push_back(nn::Flatten());
    net_->push_back(nn::Linear(128, std::ssize(recipe.classes)));
  }

  fulgur::Output training_step(const fulgur::Batch& batch, fulgur::Step& step) override {
    auto [images, labels] = batch.tensors<2>();
    auto loss = nn::functional::cross_entropy(net_->forward(images), labels,
                                              nn::CrossEntropyLossOptions().label_smoothing(0.1));
    step.log("train_loss", loss, {.prog_bar = true});
    return loss;
  }

  fulgur::Output validation_step(const fulgur::Batch& batch, fulgur::Step& step) override {
    return score(batch, step, "val");
  }

  fulgur::Output test_step(const fulgur::Batch& batch, fulgur::Step& step) override {
    return score(batch, step, "test");
  }

  fulgur::Output predict_step(const fulgur::Batch& batch, fulgur::Step& /*step*/) override {
    return net_->forward(batch[0].tensor()).softmax(1);
  }

  void configure_optimizers(fulgur::Optimizers& optimizers) override {
    optimizers.add<torch::optim::AdamW>(parameters(), lr_)
        .schedule(fulgur::OneCycleLR({.div_factor = 10, .pct_start = 0.15}));
  }

 private:
  void add_stage(int64_t in, int64_t out, auto pool) {
    net_->push_back(nn::Conv2d(nn::Conv2dOptions(in, out, 3).padding(1)));
    net_->push_back(pool);
    // BatchNorm's running figures would lag behind for much of a short run.
    net_->push_back(nn::GroupNorm(4, out));
    net_->push_back(nn::ReLU());
  }

  fulgur::Output score(const fulgur::Batch& batch, fulgur::Step& step, const std::string& part) {
    auto [images, labels] = batch.tensors<2>();
    auto logits = net_->forward(images);
    auto hits = logits.argmax(1).eq(labels);
    step.log(part + "_loss", nn::functional::cross_entropy(logits, labels), {.prog_bar = true});
    step.log(part + "_accuracy", hits.mean(torch::kDouble), {.prog_bar = true});
    return {};
  }

  nn::Sequential net_ = register_module("net", nn::Sequential());
  double lr_;
};
