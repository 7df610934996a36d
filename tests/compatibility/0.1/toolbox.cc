// Frozen: see ../README.md. Metrics, schedules, callbacks, loggers, streams and data modules.
#include <fulgur/fulgur.h>

#include <map>
#include <set>

#include "expect.inc"

namespace fs = std::filesystem;
namespace nn = torch::nn;
using namespace fulgur;

template <class M>
double value_of(M metric, const torch::Tensor& preds, const torch::Tensor& target) {
  metric.update(preds, target);
  return metric.compute().template item<double>();
}

struct Largest : Metric {
  void update(const torch::Tensor& values) { accumulate("largest", values.max(), Merge::max); }
  torch::Tensor value(const State& totals) const override {
    return totals.get<torch::Tensor>("largest");
  }
};

void metrics() {
  const auto scores = torch::tensor({0.9, 0.6, 0.7, 0.2, 0.8});
  const auto truth = torch::tensor({1, 1, 0, 0, 0});
  const ClassificationOptions binary{.task = Task::binary, .threshold = 0.5};
  EXPECT(near(value_of(Accuracy(binary), scores, truth), 0.6));
  EXPECT(near(value_of(PrecisionScore(binary), scores, truth), 0.5));
  EXPECT(near(value_of(Recall(binary), scores, truth), 1));
  EXPECT(near(value_of(F1Score(binary), scores, truth), 2.0 / 3));
  EXPECT(near(value_of(AUROC(binary), scores, truth), 4.0 / 6));
  EXPECT(near(value_of(AveragePrecision(binary), scores, truth), 0.75));
  EXPECT(near(value_of(Recall({.average = Average::macro, .ignore_index = -1, .num_classes = 2}),
                       torch::tensor({0, 0, 1, 1}), torch::tensor({0, 1, 1, -1})),
              0.75));
  ConfusionMatrix matrix(binary);
  matrix.update(scores, truth);
  EXPECT(matrix.compute().to(torch::kLong).equal(torch::tensor({{1, 2}, {0, 2}})));

  const auto guess = torch::tensor({1.0, 2.0, 5.0}), exact = torch::tensor({1.0, 2.0, 3.0});
  EXPECT(near(value_of(MeanSquaredError(), guess, exact), 4.0 / 3));
  EXPECT(near(value_of(MeanAbsoluteError(), guess, exact), 2.0 / 3));
  EXPECT(near(value_of(R2Score(), guess, exact), -1));
  EXPECT(near(value_of(Perplexity(), torch::zeros({5, 4}), truth), 4));

  Largest mine, theirs;
  mine.update(exact);
  theirs.update(guess);
  State state;
  theirs.save_state(state);
  mine.merge(state);
  EXPECT(mine.compute().item<double>() == 5);
  mine.reset();
  mine.update(exact);
  EXPECT(mine.compute().item<double>() == 3);
}

double rate(const Schedule& schedule, int64_t count) {
  return schedule.learning_rate({.base_lr = 1, .count = count, .epochs = count, .steps = count});
}

struct Harmonic : Schedule {
  Interval interval() const override { return Interval::step; }
  double learning_rate(const SchedulePoint& point) const override {
    return point.base_lr / static_cast<double>(1 + point.count);
  }
};

void schedules() {
  EXPECT(near(rate(MultiStepLR({.gamma = 0.5, .milestones = {1, 3}}), 3), 0.25));
  EXPECT(near(rate(ExponentialLR({.gamma = 0.5}), 3), 0.125));
  EXPECT(near(rate(LinearLR({.end_factor = 0, .start_factor = 1, .total_iters = 4}), 1), 0.75));
  EXPECT(near(rate(CosineAnnealingLR({.eta_min = 0.2, .t_max = 4}), 2), 0.6));
  EXPECT(near(rate(CosineAnnealingWarmRestarts({.t_0 = 2, .t_mult = 2}), 4), 0.5));
  EXPECT(near(rate(OneCycleLR({.max_lr = 5, .pct_start = 0.3, .total_steps = 10}), 2), 5));
  EXPECT(near(rate(LambdaLR({.lr_lambda = [](int64_t count) { return 2.0 * count; }}), 3), 6));
  const Warmup warmup({.total_iters = 3}, Harmonic());
  EXPECT(near(rate(warmup, 0), 0.25) && near(rate(warmup, 4), 0.5));
  ReduceLROnPlateau plateau({.factor = 0.5, .monitor = "loss", .patience = 0});
  plateau.observe(1);
  plateau.observe(1);
  EXPECT(near(rate(plateau, 2), 0.5));
}

/// Twelve points of a line in each epoch.
struct Points : Stream {
  void begin_epoch(int64_t) override { position = 0; }
  Tree next(Sample& sample) override {
    if (position++ == 12) return {};
    const auto x = torch::randn(2, sample.generator());
    return list({x, x.sum().view(1)});
  }
  void save_state(State& state) const override { state.set("position", position); }
  void load_state(const State& state) override { position = state.get<int>("position"); }
  int position = 0;
};

struct OneBatch : Stream {
  SizedBatch next_batch(int64_t batch_size, Sample&) override {
    return {.batch = list({torch::ones({batch_size, 2})}), .size = batch_size, .last = true};
  }
};

struct Ones : torch::data::Dataset<Ones> {
  torch::data::Example<> get(size_t) override { return {torch::ones(2), torch::full(1, 2.0)}; }
  std::optional<size_t> size() const override { return 6; }
};

struct Backwards : Sampler {
  std::vector<int64_t> indices(int64_t dataset_size, Sample&) const override {
    return {dataset_size - 1, 0};
  }
};

void sampling() {
  const auto numbers = std::make_shared<TensorDataset>(torch::arange(4));
  const Collate with_count = [](const std::vector<Tree>& samples) {
    return list({default_collate(samples)[0], opaque(samples.size())});
  };
  const DataLoader chosen(
      numbers, {.batch_size = 2, .collate = with_count, .sampler = std::make_shared<Backwards>()});
  EXPECT(chosen.num_batches() == 1);
  for (const Batch& batch : chosen.epoch(0)) {
    EXPECT(batch[0].tensor().equal(torch::tensor({3, 0})) && batch.leaves().size() == 1);
    EXPECT(batch[1].kind() == Tree::Kind::opaque && batch[1].as<size_t>() == 2);
  }
  const DataLoader weighted(
      numbers, {.sampler = std::make_shared<WeightedRandomSampler>(
                    torch::tensor({0.0, 0.0, 1.0, 0.0}),
                    WeightedRandomSamplerOptions{.num_samples = 5, .replacement = true})});
  double sum = 0;
  for (const Batch& batch : weighted.epoch(0)) sum += batch[0].number();
  EXPECT(sum == 10);
}

struct Lines : DataModule {
  void prepare_data() override { trace += "p"; }
  void setup(Stage stage) override { trace += stage == Stage::fit ? "F" : "E"; }
  void teardown(Stage) override { trace += "t"; }
  DataLoader train_dataloader() override { return DataLoader(Points(), {.batch_size = 4}); }
  Loaders val_dataloader() override { return DataLoader(Ones(), {.batch_size = 4}); }
  Loaders test_dataloader() override {
    return DataLoader(Ones().map(torch::data::transforms::Stack<>()), {.batch_size = 4});
  }
  DataLoader predict_dataloader() override { return DataLoader(OneBatch(), {.batch_size = 5}); }
  std::string trace;
};

struct Model : Module {
  nn::Linear body = register_module("body", nn::Linear(2, 8));
  nn::Linear head = register_module("head", nn::Linear(8, 1));
  MeanAbsoluteError error;
  bool poisoned = false;

  Output predict_step(const Batch& batch, Step&) override { return head(body(batch[0].tensor())); }
  Output training_step(const Batch& batch, Step& step) override {
    auto loss = torch::mse_loss(predict_step(batch, step).tensor(), batch[1].tensor());
    return poisoned ? loss * std::nan("") : loss;
  }
  Output validation_step(const Batch& batch, Step& step) override {
    error.update(predict_step(batch, step).tensor(), batch[1].tensor());
    step.log("error", error);
    return {};
  }
  Output test_step(const Batch& batch, Step& step) override { return validation_step(batch, step); }
  void configure_optimizers(Optimizers& optimizers) override {
    optimizers.add<torch::optim::SGD>(parameters(), 0.1).schedule(Harmonic()).clip_grad_value(1);
  }
};

struct Notebook : Logger {
  void on_run_start(Context&) override { ++open; }
  void log_metrics(LogRow& row) override {
    for (const auto& [name, value] : row.values()) values[name][row.step()] = value;
  }
  void on_run_end(Context&) override { --open; }
  std::map<std::string, std::map<int64_t, double>> values;
  int open = 0;
};

void callbacks_and_loggers() {
  std::string messages;
  const MessageSink before =
      set_message_sink([&](Severity, std::string_view text) { messages += text; });
  send_message(Severity::info, "begun");

  Model model;
  Lines data;
  const torch::Tensor body = model.body->weight.clone(), head = model.head->weight.clone();
  Trainer trainer({.log_every_n_steps = 1, .max_epochs = 2, .profiler = true});
  Notebook& notebook = trainer.add_logger(Notebook());
  trainer.add_logger(std::make_shared<CSVLogger>());
  TensorBoardLogger& board = trainer.add_logger(TensorBoardLogger());
  trainer.add_callback(LearningRateMonitor());
  trainer.add_callback(ThroughputMonitor());
  trainer.add_callback(GradientNormMonitor({.per_parameter = true}));
  trainer.add_callback(MemoryMonitor({.every_n_steps = 2}));
  trainer.add_callback(ModelSummary({.max_depth = 2}));
  trainer.add_callback(Freeze({.modules = {"body"}}));
  trainer.add_callback(WeightAveraging({.decay = 0.5}));
  const auto& writer = trainer.add_callback(PredictionWriter({.dirpath = "out"}));
  int passes = 0, steps = 0;
  std::optional<StopReason> reason;
  trainer.add_callback(LambdaCallback({
      .on_after_backward = [&](Backward& backward) { passes += backward.loss().defined(); },
      .on_before_optimizer_step = [&](OptimizerStep& step) { steps += step.optimizer_idx() == 0; },
      .on_before_stop = [&](Stopping& stopping) { reason = stopping.reason(); },
      .on_train_epoch_end =
          [&](EpochEnd& end) {
            EXPECT(notebook.open == 1 && end.stage() == Stage::fit && end.max_epochs() == 2);
            EXPECT(end.all_reduce(torch::ones(1)).item<int>() == 1 &&
                   end.all_gather(1).size() == 1);
            EXPECT(end.broadcast(7).number() == 7 && !end.restored_from());
            end.barrier();
            board.log_image(end, "image", torch::zeros({4, 4}));
            board.log_histogram(end, "head", model.head->weight);
            board.log_text(end, "note", "an epoch");
          },
  }));

  const FitResult result = trainer.fit(model, data);
  EXPECT(passes == 6 && steps == 6 && reason == StopReason::max_epochs && notebook.open == 0);
  EXPECT(result.throughput().samples() == 24 && result.throughput().seconds(Phase::step) > 0);
  EXPECT(torch::allclose(model.body->weight, body) && !torch::allclose(model.head->weight, head));
  EXPECT(near(notebook.values["lr-SGD"][3], 0.025) && notebook.values["error"].size() == 2);
  for (const char* name : {"samples_per_second", "grad_norm", "grad_norm/head.bias", "memory_mib"})
    EXPECT(notebook.values.contains(name));
  for (const char* name : {"metrics.csv", "curves.svg", "fit-trace.json", "checkpoints/last.ckpt"})
    EXPECT(fs::file_size(result.run_dir() / name) > 0);

  // The last validation ran on the average, which the module now holds.
  EXPECT(near(trainer.test(model, data)["error"], result.metrics()["error"]));
  EXPECT(trainer.predict(model, data, {.return_predictions = false}).empty());
  EXPECT(fs::exists(writer.dirpath() / "predictions.npy") && data.trace == "pFtpEtpEt");
  EXPECT(messages.starts_with("begun") && summarize(model).find("head") != std::string::npos);
  set_message_sink(before);
}

void finder_and_guards() {
  Model model;
  Lines data;
  const torch::Tensor head = model.head->weight.clone();
  const LearningRateSweep sweep = find_learning_rate(
      model, data.train_dataloader(), {.max_lr = 0.1, .min_lr = 1e-4, .num_training = 20});
  EXPECT(near(sweep.points().front().learning_rate, 1e-4) && sweep.suggestion().value_or(0) < 0.11);
  sweep.plot("sweep.svg");
  EXPECT(fs::exists("sweep.svg") && model.head->weight.equal(head));

  model.poisoned = true;
  Trainer stops({.max_epochs = 1, .on_non_finite = NonFinite::error, .verify = Verify::off});
  bool told = false;
  stops.add_callback(LambdaCallback(
      {.on_exception = [&](Failure& failure) { told = failure.exception() != nullptr; }}));
  EXPECT(is_refused([&] { stops.fit(model, data); }) && told);
  Trainer({.max_epochs = 1, .on_non_finite = NonFinite::skip, .verify = Verify::off})
      .fit(model, data);
  EXPECT(model.head->weight.equal(head));

  model.poisoned = false;
  Trainer({.max_steps = 2, .max_time = std::chrono::hours(1), .precision = Precision::float64})
      .fit(model, data);
  EXPECT(model.head->weight.scalar_type() == torch::kDouble);
}

int main() {
  seed_everything(4);
  metrics();
  schedules();
  sampling();
  callbacks_and_loggers();
  finder_and_guards();
}
