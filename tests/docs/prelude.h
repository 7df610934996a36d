// The names that the manual's fragments may use without declaring them.
#pragma once

#include <fulgur/cli.h>
#include <fulgur/fulgur.h>
#include <fulgur/io.h>
#include <fulgur/loggers/mlflow_logger.h>
#include <gtest/gtest.h>

#include <iostream>

namespace manual {

struct Model : fulgur::Module {
  using Module::Module;
  Model() = default;
  explicit Model(int64_t /*width*/) {}

  torch::nn::Linear net = nullptr;
  double learning_rate = 1e-3;
};

struct Scene {
  Model& model;
  torch::nn::Linear& net;
  fulgur::Trainer& trainer;
  fulgur::DataLoader &loader, &train, &val, &val_a, &val_b, &test;
  std::shared_ptr<fulgur::Dataset> dataset;
  fulgur::Context& context;
  fulgur::Step& step;
  fulgur::Batch batch;
  torch::Tensor x, y, images, loss, critic_loss;
  std::filesystem::path path;
  std::string text;
};

}  // namespace manual
