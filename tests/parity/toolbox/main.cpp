// Reads metric and schedule cases as JSON from standard input, and prints Fulgur's values.
#include <fulgur/fulgur.h>
#include <nlohmann/json.hpp>

#include <iostream>

using namespace fulgur;
using nlohmann::json;

namespace {

template <class T>
std::optional<T> optional_at(const json& given, const char* key) {
  return given.contains(key) ? std::optional(given[key].get<T>()) : std::nullopt;
}

template <class Enum>
Enum choice(const std::string& name, const std::vector<std::string>& names) {
  return static_cast<Enum>(std::ranges::find(names, name) - names.begin());
}

torch::Tensor tensor_of(const json& given) {
  return torch::tensor(given["values"].get<std::vector<double>>(), torch::kDouble)
      .view(given["shape"].get<std::vector<int64_t>>())
      .to(given["real"].get<bool>() ? torch::kFloat : torch::kLong);
}

/// Every second batch reaches the metric by way of another's state, as from another rank.
template <class M>
json measured(M metric, const json& batches) {
  M other = metric;
  for (size_t i = 0; i < batches.size(); ++i)
    (i % 2 == 0 ? metric : other).update(tensor_of(batches[i][0]), tensor_of(batches[i][1]));
  State state;
  other.save_state(state);
  metric.merge(state);
  const torch::Tensor value = metric.compute().to(torch::kDouble).contiguous();
  return std::vector(value.data_ptr<double>(), value.data_ptr<double>() + value.numel());
}

json metric_values(const std::string& name, const json& given, const json& batches) {
  const auto ignored = optional_at<int64_t>(given, "ignore_index");
  if (name == "MeanSquaredError") return measured(MeanSquaredError(), batches);
  if (name == "MeanAbsoluteError") return measured(MeanAbsoluteError(), batches);
  if (name == "R2Score") return measured(R2Score(), batches);
  if (name == "Perplexity") return measured(Perplexity({.ignore_index = ignored}), batches);

  ClassificationOptions options{
      .ignore_index = ignored,
      .num_classes = given.value("num_classes", 0),
      .num_labels = given.value("num_labels", 0),
      .task = choice<Task>(given["task"], {"binary", "multiclass", "multilabel"}),
      .threshold = given.value("threshold", 0.5),
      .top_k = given.value("top_k", 1)};
  if (given.contains("average"))
    options.average = choice<Average>(given["average"], {"micro", "macro", "weighted", "none"});
  if (name == "Accuracy") return measured(Accuracy(options), batches);
  if (name == "Precision") return measured(PrecisionScore(options), batches);
  if (name == "Recall") return measured(Recall(options), batches);
  if (name == "F1Score") return measured(F1Score(options), batches);
  if (name == "ConfusionMatrix") return measured(ConfusionMatrix(options), batches);
  if (name == "AUROC") return measured(AUROC(options), batches);
  return measured(AveragePrecision(options), batches);
}

/// Lengths that the case leaves out come from the Trainer.
std::shared_ptr<Schedule> schedule_of(const std::string& name, const json& given) {
  const auto shared = []<class S>(S schedule) { return std::make_shared<S>(std::move(schedule)); };
  const Interval interval = Interval::step;
  const double gamma = given.value("gamma", 0.1), eta_min = given.value("eta_min", 0.0);
  if (name == "StepLR")
    return shared(StepLR({.gamma = gamma, .interval = interval, .step_size = given["step_size"]}));
  if (name == "MultiStepLR")
    return shared(
        MultiStepLR({.gamma = gamma, .interval = interval, .milestones = given["milestones"]}));
  if (name == "ExponentialLR") return shared(ExponentialLR({.gamma = gamma, .interval = interval}));
  if (name == "LinearLR") {
    return shared(LinearLR({.end_factor = given["end_factor"],
                            .interval = interval,
                            .start_factor = given["start_factor"],
                            .total_iters = optional_at<int64_t>(given, "total_iters")}));
  }
  if (name == "CosineAnnealingLR")
    return shared(CosineAnnealingLR(
        {.eta_min = eta_min, .interval = interval, .t_max = optional_at<int64_t>(given, "T_max")}));
  if (name == "CosineAnnealingWarmRestarts") {
    return shared(CosineAnnealingWarmRestarts({.eta_min = eta_min,
                                               .interval = interval,
                                               .t_0 = given["T_0"],
                                               .t_mult = given["T_mult"]}));
  }
  if (name == "OneCycleLR") {
    return shared(OneCycleLR(
        {.anneal_strategy = choice<AnnealStrategy>(given["anneal_strategy"], {"cos", "linear"}),
         .cycle_momentum = given["cycle_momentum"],
         .div_factor = given["div_factor"],
         .max_lr = optional_at<double>(given, "max_lr"),
         .pct_start = given["pct_start"],
         .three_phase = given["three_phase"]}));
  }
  if (name == "ReduceLROnPlateau") {
    return shared(ReduceLROnPlateau(
        {.cooldown = given["cooldown"],
         .factor = given["factor"],
         .min_lr = given["min_lr"],
         .mode = choice<Mode>(given["mode"], {"min", "max"}),
         .monitor = "score",
         .patience = given["patience"],
         .threshold = given["threshold"],
         .threshold_mode = choice<ThresholdMode>(given["threshold_mode"], {"rel", "abs"})}));
  }
  return shared(LambdaLR(
      {.interval = interval, .lr_lambda = [](int64_t count) { return 1 / std::sqrt(count + 1); }}));
}

/// Records the rate and the first beta of both parameter groups at every step.
struct Scheduled : Module {
  explicit Scheduled(const json& schedule_case) : given(schedule_case) {}

  Output training_step(const Batch& /*batch*/, Step& step) override {
    for (const auto& group : step.optimizer().param_groups()) {
      const auto& options = static_cast<const torch::optim::AdamOptions&>(group.options());
      seen.insert(seen.end(), {options.lr(), std::get<0>(options.betas())});
    }
    step.log("score", given["scores"][step.global_step()].get<double>());
    return (first + second).sum();
  }

  void configure_optimizers(Optimizers& optimizers) override {
    std::vector<torch::optim::OptimizerParamGroup> groups;
    groups.emplace_back(std::vector{first}, std::make_unique<torch::optim::AdamOptions>(0.1));
    groups.emplace_back(std::vector{second}, std::make_unique<torch::optim::AdamOptions>(0.003));
    std::shared_ptr<Schedule> schedule = schedule_of(given["name"], given["options"]);
    if (const int64_t ramp = given["warmup"]; ramp > 0)
      schedule = std::make_shared<Warmup>(WarmupOptions{.start_factor = 0.2, .total_iters = ramp},
                                          schedule);
    optimizers.add<torch::optim::Adam>(groups).schedule(schedule);
  }

  const json& given;
  torch::Tensor first = register_parameter("first", torch::zeros(1));
  torch::Tensor second = register_parameter("second", torch::zeros(1));
  std::vector<double> seen;
};

json schedule_values(const json& given) {
  Scheduled model(given);
  Trainer({.enable_checkpointing = false,
           .enable_logging = false,
           .enable_model_summary = false,
           .enable_progress_bar = false,
           .max_epochs = given["scores"].size(),
           .verify = Verify::off})
      .fit(model, DataLoader(TensorDataset({torch::zeros(1)})));
  return model.seen;
}

}  // namespace

int main() {
  json results;
  for (const json& given : json::parse(std::cin)) {
    results.push_back(given.contains("batches")
                          ? metric_values(given["name"], given["options"], given["batches"])
                          : schedule_values(given));
  }
  std::cout << results;
}
