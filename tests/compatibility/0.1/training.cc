// Frozen: see ../README.md. Data, steps, hooks, outputs, logging and optimizers.
#include <fulgur/fulgur.h>

#include <algorithm>
#include <map>

#include "expect.inc"

using namespace fulgur;

struct MyOptions {
  FULGUR_OPTIONS;
  int width = 1;
};
static_assert(MyOptions{.width = 2}.width == 2);
static_assert(Number<int> && Number<double> && !Number<std::string>);
static_assert(std::derived_from<Error, std::runtime_error>);
static_assert(std::derived_from<Callback, Hooks> && std::derived_from<Hooks, Stateful>);

struct Noise : Dataset {
  int64_t size() const override { return 8; }
  Tree get(int64_t index, Sample& sample) const override {
    return dict({{"draw", torch::randn(3, sample.generator())},
                 {"epoch", sample.epoch()},
                 {"index", index},
                 {"seed", static_cast<int64_t>(sample.seed() % 1000)}});
  }
};

void trees_and_data() {
  const Tree pair = list({torch::ones(2), torch::zeros(3)});
  const Tree named = dict({{"pair", pair}, {"count", 2}});
  EXPECT(Tree().empty() && !Tree(torch::ones(1)).empty() && pair.num_children() == 2);
  EXPECT(named.contains("pair") && named["pair"][1].tensor().numel() == 3);
  EXPECT(named.keys() == std::vector<std::string>{"pair", "count"});
  auto [ones, zeros] = pair.map([](const torch::Tensor& leaf) { return leaf + 1; }).tensors<2>();
  EXPECT(ones.sum().item<int>() == 4 && zeros.sum().item<int>() == 3);
  EXPECT(is_refused([&] { named["absent"]; }));

  Sample sample;
  const TensorDataset lone(Tree(torch::arange(5)));
  EXPECT(lone.size() == 5 && lone.get(3, sample)[0].tensor().item<int>() == 3);

  const auto noise = std::make_shared<Noise>();
  const DataLoader plain(noise, {.batch_size = 3, .drop_last = true, .shuffle = true});
  const DataLoader threaded(
      Noise(),
      DataLoaderOptions{.batch_size = 3, .drop_last = true, .num_workers = 2, .shuffle = true});
  std::vector<Batch> batches;
  for (const Batch& batch : plain.epoch(1)) batches.push_back(batch);
  EXPECT(batches.size() == 2 && batches[0]["epoch"].tensor().sum().item<int>() == 3);
  size_t next = 0;
  for (const Batch& batch : threaded.epoch(1)) {
    for (const std::string& key : batch.keys())
      EXPECT(batch[key].tensor().equal(batches.at(next)[key].tensor()));
    ++next;
  }
  EXPECT(next == 2);
}

/// The values 0 to 9 in batches of 4, 4 and 2.
DataLoader counting() {
  return DataLoader(TensorDataset({torch::arange(10.0)}), {.batch_size = 4});
}

/// The loss is the weight itself, so that each step of SGD lowers it by the rate.
struct Slope : Module {
  explicit Slope(ModuleOptions options = {}) : Module(options) {}
  torch::Tensor weight = register_parameter("weight", torch::zeros({}));

  Output training_step(const Batch& batch, Step& step) override {
    EXPECT(step.optimizer_idx() == 0 && !step.verifying());
    step.count("tokens", 3 * step.batch_size());
    step.count("rows", torch::tensor(step.batch_size()));
    step.set_loss_weight(static_cast<double>(step.batch_size()));
    step.log("value", batch[0].tensor().mean(),
             {.on_epoch = true, .on_step = true, .prog_bar = true, .reduce = Reduce::mean});
    return dict({{"loss", weight * 1}, {"values", batch[0]}});
  }
  Output training_step_end(Output output, Step&) override {
    return dict({{"loss", output["loss"]}, {"sum", output["values"].tensor().sum()}});
  }
  Output validation_step(const Batch& batch, Step& step) override {
    const torch::Tensor values = batch[0].tensor();
    step.set_loss_weight(torch::tensor(step.batch_size()));
    step.log("mean", values.mean());
    step.log("mean_of_batches", values.mean(), LogOptions{.batch_size = 1});
    step.log("samples", step.batch_size(), {.reduce = Reduce::sum});
    step.log("least", values.min(), {.reduce = Reduce::min});
    step.log("most", values.max(), {.reduce = Reduce::max});
    return values;
  }
  Output validation_step_end(Output, Step&) override { return {}; }
  Output test_step(const Batch& batch, Step&) override { return batch[0]; }
  Output test_step_end(Output output, Step& step) override {
    step.log("doubled", 2 * output.tensor().mean());
    return output;
  }
  Output predict_step(const Batch& batch, Step&) override { return batch[0].tensor() + 1; }

  void configure_optimizers(Optimizers& optimizers) override {
    estimate = optimizers.estimated_stepping_batches();
    Optimizers::Entry& entry = optimizers.add<torch::optim::SGD>(parameters(), 1.0);
    entry.schedule(
        StepLR(StepLROptions{.gamma = 0.5, .interval = Interval::epoch, .step_size = 1}));
  }
  int64_t estimate = 0;
};

struct Witness : Callback {
  void on_fit_start(Context& context) override {
    EXPECT(context.rank() == 0 && context.world_size() == 1 && context.device().is_cpu());
    EXPECT(dynamic_cast<Slope*>(&context.module()) && context.global_step() == 0);
    EXPECT(std::filesystem::is_directory(context.run_dir()));
    trace += "F";
  }
  void on_train_start(Context&) override { trace += "T"; }
  void on_train_epoch_start(Context& context) override {
    rates.push_back(context.optimizer().param_groups()[0].options().get_lr());
    trace += "E";
  }
  void on_train_batch_start(BatchContext& batch) override {
    EXPECT(batch.batch()[0].tensor().size(0) == batch.batch_size());
    trace += std::to_string(batch.batch_idx());
  }
  void on_train_batch_end(BatchEnd& end) override {
    EXPECT(end.output().contains("sum") && !end.output(0)["loss"].tensor().requires_grad());
  }
  void on_validation_epoch_start(Context& context) override {
    trace += context.sanity_checking() ? "S" : "V";
  }
  void on_validation_batch_start(BatchContext& batch) override {
    if (!batch.sanity_checking()) ++validated[batch.dataloader_idx()];
  }
  void on_validation_batch_end(BatchEnd& end) override { EXPECT(end.output().empty()); }
  void on_validation_epoch_end(EpochEnd& end) override {
    EXPECT(end.outputs(1).size() == (end.sanity_checking() ? 1 : 3));
    trace += "v";
  }
  void on_test_batch_end(BatchEnd& end) override { tested += end.output().tensor().numel(); }
  void on_test_epoch_end(EpochEnd& end) override { EXPECT(end.outputs().size() == 3); }
  void on_train_epoch_end(EpochEnd& end) override {
    double sum = 0;
    for (const Output& output : end.outputs()) sum += output["sum"].tensor().item<double>();
    end.log("sum", sum);
    EXPECT(near(end.progress_bar_metrics().at("value_epoch"), 4.5));
    const Throughput speed = end.throughput();
    EXPECT(speed.batches_per_second() > 0);
    EXPECT(near(speed.per_second("tokens") / speed.samples_per_second(), 3));
    EXPECT(near(speed.per_second("rows") / speed.samples_per_second(), 1));
    trace += "e" + std::to_string(end.current_epoch());
  }
  void on_metrics(MetricsReady& ready) override {
    EXPECT(is_refused([&] { ready.log("late", 1); }));
    saw_sum = saw_sum || ready.metrics().contains("sum");
  }
  void on_train_end(Context&) override { trace += "t"; }
  void on_fit_end(Context&) override { trace += "f"; }

  std::string trace;
  std::vector<double> rates;
  std::map<size_t, int> validated;
  int64_t tested = 0;
  bool saw_sum = false;
};

void all_entry_points() {
  Slope model({.keep_outputs = true, .loss_reduction = LossReduction::mean, .verifiable = false});
  Trainer made(TrainerOptions{.accelerator = Accelerator::cpu,
                              .default_root_dir = "runs",
                              .devices = Devices::all(),
                              .limit_train_batches = Limit::all(),
                              .log_every_n_steps = 1,
                              .max_epochs = 2,
                              .num_sanity_val_steps = 1});
  Trainer trainer(std::move(made));
  const Witness& witness = trainer.add_callback(Witness());
  const FitResult result = trainer.fit(model, counting(), {counting(), counting()});

  EXPECT(witness.trace == "FSvTE012Vve0E012Vve1tf" && witness.saw_sum);
  EXPECT(witness.rates == std::vector{1.0, 0.5} && witness.validated.at(1) == 6);
  EXPECT(near(model.weight.item<double>(), -4.5));
  EXPECT(model.estimate == 6 && trainer.global_step() == 6 && trainer.rank() == 0);
  EXPECT(result.metrics()["sum"] == 45 && near(trainer.metrics()["mean/dataloader_idx_1"], 4.5));
  EXPECT(std::filesystem::equivalent(result.run_dir(), "runs/fulgur_logs/version_0"));
  EXPECT(std::filesystem::exists(result.run_dir() / "metrics.csv"));

  EXPECT(near(trainer.test(model, Loaders(counting()))["doubled"], 9) && witness.tested == 10);
  const std::vector<Output> predictions = trainer.predict(model, counting());
  EXPECT(predictions.size() == 3 && predictions[2].tensor()[1].item<int>() == 10);

  const Metrics metrics = Trainer().validate(model, std::vector{counting()}, RunOptions{});
  EXPECT(near(metrics.at("mean"), 4.5) && near(metrics["mean_of_batches"], 15.5 / 3));
  EXPECT(metrics.get("samples") == 10 && metrics["least"] == 0 && metrics["most"] == 9);
  EXPECT(!metrics.get("absent") && is_refused([&] { metrics.at("absent"); }));
  for (const auto& [name, value] : metrics) EXPECT(metrics[name] == value);
}

double weight_after(TrainerOptions options, LossReduction reduction = LossReduction::mean) {
  options.enable_checkpointing = options.enable_logging = false;
  options.enable_model_summary = options.enable_progress_bar = false;
  options.verify = Verify::off;
  Slope model({.loss_reduction = reduction});
  Trainer(options).fit(model, counting());
  return model.weight.item<double>();
}

void trainer_options() {
  EXPECT(near(weight_after({.devices = 1, .fused_optimizers = false, .max_steps = 2}), -2));
  EXPECT(near(weight_after({.accumulate_grad_batches = 3, .max_epochs = 1}), -1));
  EXPECT(
      near(weight_after({.accumulate_grad_batches = 3, .max_epochs = 1}, LossReduction::sum), -3));
  EXPECT(
      near(weight_after({.channels_last = true, .gradient_clip_val = 0.5, .max_steps = 1}), -0.5));
  EXPECT(near(weight_after({.limit_train_batches = Limit::batches(1), .max_epochs = 2}), -1.5));
  EXPECT(near(weight_after({.limit_train_batches = Limit::fraction(0.7), .max_epochs = 1}), -2));
  EXPECT(is_refused([] { Devices::ids({0, 0}); }));
}

struct Rivals : Module {
  Rivals() : Module({.automatic_optimization = false, .verifiable = false}) {}
  torch::Tensor a = register_parameter("a", torch::zeros({}));
  torch::Tensor b = register_parameter("b", torch::zeros({}));

  Output training_step(const Batch&, Step& step) override {
    const torch::Tensor loss = a + 4 * b;
    step.backward(loss, BackwardOptions{.optimizer = 0, .retain_graph = true});
    EXPECT(!b.grad().defined() || b.grad().item<double>() == 0);
    step.optimizer_step();
    step.backward(loss, {.optimizer = 1});
    step.optimizer_step(1);
    return {};
  }
  void configure_optimizers(Optimizers& optimizers) override {
    optimizers.add<torch::optim::SGD>(std::vector{a}, 1.0)
        .schedule(StepLR({.gamma = 0.5, .interval = Interval::step}));
    optimizers.add(std::make_shared<torch::optim::SGD>(std::vector{b}, 1.0)).clip_grad_norm(2);
  }
};

void manual_optimization() {
  Rivals model;
  Trainer trainer({.max_steps = 3});
  trainer.fit(model, counting());
  EXPECT(near(model.a.item<double>(), -1.75) && near(model.b.item<double>(), -6));
  EXPECT(trainer.global_step() == 3);
}

int main() {
  seed_everything(1);
  trees_and_data();
  all_entry_points();
  trainer_options();
  manual_optimization();
}
