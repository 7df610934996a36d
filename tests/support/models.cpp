#include "support/models.h"

#include <ATen/CPUGeneratorImpl.h>

namespace support {

using fulgur::Batch;
using fulgur::Output;
using fulgur::Step;

Model::Model(fulgur::ModuleOptions options)
    : fulgur::Module(options),
      first(register_module("first", torch::nn::Linear(4, 8))),
      dropout(register_module("dropout", torch::nn::Dropout(0.0))),
      second(register_module("second", torch::nn::Linear(8, 1))) {
  const torch::NoGradGuard no_grad;
  const auto generator = at::detail::createCPUGenerator(1);
  for (const auto& parameter : parameters()) parameter.uniform_(-0.5, 0.5, generator);

  configure = [this](fulgur::Optimizers& optimizers) {
    optimizers.add<torch::optim::SGD>(parameters(), 0.1);
  };
  training = [this](const Batch& batch, Step& step) {
    const torch::Tensor value = loss(batch);
    step.log("train_loss", value, {.on_epoch = true, .prog_bar = true});
    return value;
  };
  evaluation = [this](const Batch& batch, Step& step) {
    const torch::Tensor value = loss(batch);
    step.log(step.stage() == fulgur::Stage::test ? "test_loss" : "val_loss", value,
             {.prog_bar = true});
    return value;
  };
  step_end = [](Output output, Step& /*step*/) { return output; };
}

torch::Tensor Model::forward(const torch::Tensor& x) { return second(dropout(first(x).tanh())); }

torch::Tensor Model::loss(const Batch& batch) {
  auto [x, y] = batch.tensors<2>();
  return torch::mse_loss(forward(x), y);
}

Output Model::training_step(const Batch& batch, Step& step) { return training(batch, step); }
Output Model::validation_step(const Batch& batch, Step& step) { return evaluation(batch, step); }
Output Model::test_step(const Batch& batch, Step& step) { return evaluation(batch, step); }
Output Model::predict_step(const Batch& batch, Step& /*step*/) {
  return forward(batch[0].tensor());
}
Output Model::training_step_end(Output output, Step& step) {
  return step_end(std::move(output), step);
}
Output Model::validation_step_end(Output output, Step& step) {
  return step_end(std::move(output), step);
}
Output Model::test_step_end(Output output, Step& step) { return step_end(std::move(output), step); }

void Model::on_train_epoch_end(fulgur::EpochEnd& end) {
  if (epoch_end) epoch_end(end);
}

void Model::use_two_optimizers() {
  configure = [this](fulgur::Optimizers& optimizers) {
    optimizers.add<torch::optim::SGD>(first->parameters(), 0.1);
    optimizers.add<torch::optim::Adam>(second->parameters(), 0.01);
  };
}

fulgur::TensorDataset regression_data(int64_t samples) {
  const torch::Tensor x = torch::randn({samples, 4}, at::detail::createCPUGenerator(2));
  return {x, x.sum(1, /*keepdim=*/true).sin()};
}

fulgur::DataLoader regression_loader(int64_t samples, fulgur::DataLoaderOptions options) {
  return fulgur::DataLoader(regression_data(samples), std::move(options));
}

fulgur::DataLoader counting_loader(int64_t samples, fulgur::DataLoaderOptions options) {
  return fulgur::DataLoader(fulgur::TensorDataset({torch::arange(samples, torch::kDouble)}),
                            std::move(options));
}

void RegressionStream::begin_epoch(int64_t /*epoch*/) {
  if (length) position = 0;
}

fulgur::Tree RegressionStream::next(fulgur::Sample& sample) {
  if (position == length) return {};
  return data.get(position++ % data.size(), sample);
}

}  // namespace support
