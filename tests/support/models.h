#pragma once

#include <functional>

#include "fulgur/fulgur.h"

namespace support {

using StepFunction = std::function<fulgur::Output(const fulgur::Batch&, fulgur::Step&)>;
using StepEndFunction = std::function<fulgur::Output(fulgur::Output, fulgur::Step&)>;

/// A small regression model, always with the same first weights, whose parts a test can replace.
struct Model : fulgur::Module {
  explicit Model(fulgur::ModuleOptions options = {});

  torch::Tensor forward(const torch::Tensor& x);
  torch::Tensor loss(const fulgur::Batch& batch);

  void configure_optimizers(fulgur::Optimizers& optimizers) override { configure(optimizers); }
  fulgur::Output training_step(const fulgur::Batch& batch, fulgur::Step& step) override;
  fulgur::Output validation_step(const fulgur::Batch& batch, fulgur::Step& step) override;
  fulgur::Output test_step(const fulgur::Batch& batch, fulgur::Step& step) override;
  fulgur::Output predict_step(const fulgur::Batch& batch, fulgur::Step& step) override;
  fulgur::Output training_step_end(fulgur::Output output, fulgur::Step& step) override;
  fulgur::Output validation_step_end(fulgur::Output output, fulgur::Step& step) override;
  fulgur::Output test_step_end(fulgur::Output output, fulgur::Step& step) override;
  void on_train_epoch_end(fulgur::EpochEnd& end) override;

  /// Gives `first` and `second` an optimizer each.
  void use_two_optimizers();

  torch::nn::Linear first{nullptr};
  torch::nn::Dropout dropout{nullptr};  ///< Off until a test raises its rate.
  torch::nn::Linear second{nullptr};

  std::function<void(fulgur::Optimizers&)> configure;  ///< SGD at 0.1.
  StepFunction training;                               ///< Logs "train_loss".
  StepFunction evaluation;                             ///< Logs "val_loss" or "test_loss".
  StepEndFunction step_end;
  std::function<void(fulgur::EpochEnd&)> epoch_end;
};

/// Inputs [n, 4] and targets [n, 1], the same on every call.
fulgur::TensorDataset regression_data(int64_t samples);
fulgur::DataLoader regression_loader(int64_t samples, fulgur::DataLoaderOptions options);
/// Batches `[x]` of the numbers 0, 1, 2, ...
fulgur::DataLoader counting_loader(int64_t samples, fulgur::DataLoaderOptions options);

/// The samples of regression_data one by one: `length` in an epoch, or without end.
struct RegressionStream : fulgur::Stream {
  explicit RegressionStream(std::optional<int64_t> samples) : length(samples) {}
  void begin_epoch(int64_t epoch) override;
  fulgur::Tree next(fulgur::Sample& sample) override;
  void save_state(fulgur::State& state) const override { state.set("position", position); }
  void load_state(const fulgur::State& state) override {
    position = state.get<int64_t>("position");
  }

  std::optional<int64_t> length;
  fulgur::TensorDataset data = regression_data(length.value_or(101));
  int64_t position = 0;
};

/// A callback made of the functions that a test sets.
struct Spy : fulgur::Callback {
  template <class Event>
  using Hook = std::function<void(Event&)>;

  Hook<fulgur::Context> train_start, train_epoch_start;
  Hook<fulgur::BatchContext> train_batch_start;
  Hook<fulgur::OptimizerStep> before_optimizer_step;
  Hook<fulgur::BatchEnd> train_batch_end, evaluation_batch_end;
  Hook<fulgur::EpochEnd> train_epoch_end, evaluation_epoch_end;
  Hook<fulgur::MetricsReady> metrics;

  void on_train_start(fulgur::Context& event) override { call(train_start, event); }
  void on_train_epoch_start(fulgur::Context& event) override { call(train_epoch_start, event); }
  void on_train_batch_start(fulgur::BatchContext& event) override {
    call(train_batch_start, event);
  }
  void on_before_optimizer_step(fulgur::OptimizerStep& event) override {
    call(before_optimizer_step, event);
  }
  void on_train_batch_end(fulgur::BatchEnd& event) override { call(train_batch_end, event); }
  void on_validation_batch_end(fulgur::BatchEnd& event) override {
    call(evaluation_batch_end, event);
  }
  void on_test_batch_end(fulgur::BatchEnd& event) override { call(evaluation_batch_end, event); }
  void on_train_epoch_end(fulgur::EpochEnd& event) override { call(train_epoch_end, event); }
  void on_validation_epoch_end(fulgur::EpochEnd& event) override {
    call(evaluation_epoch_end, event);
  }
  void on_test_epoch_end(fulgur::EpochEnd& event) override { call(evaluation_epoch_end, event); }
  void on_metrics(fulgur::MetricsReady& event) override { call(metrics, event); }

 private:
  template <class Event>
  static void call(const Hook<Event>& hook, Event& event) {
    if (hook) hook(event);
  }
};

}  // namespace support
