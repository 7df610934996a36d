// Trains a JSON list of the cases in cases.py in Fulgur, and prints the results as JSON.
// lightning_side.py is the same in Lightning.
#include <fulgur/fulgur.h>
#include <nlohmann/json.hpp>

#include <iostream>

namespace {

namespace nn = torch::nn;
namespace optim = torch::optim;
using Json = nlohmann::json;
using nn::functional::cross_entropy;

template <class T>
std::optional<T> if_set(const Json& value) {
  return value.is_null() ? std::nullopt : std::optional(value.get<T>());
}

std::vector<double> to_list(const torch::Tensor& tensor) {
  const torch::Tensor values = tensor.detach().to(torch::kDouble).contiguous();
  return {values.data_ptr<double>(), values.data_ptr<double>() + values.numel()};
}

fulgur::DataLoader make_loader(int64_t rows) {
  const torch::Tensor x = torch::randn({rows, 6});
  const torch::Tensor y = (x.slice(1, 0, 3) + torch::randn({rows, 3})).argmax(1);
  return fulgur::DataLoader(fulgur::TensorDataset({x, y}), {.batch_size = 8});
}

class Model final : public fulgur::Module {
 public:
  explicit Model(const Json& settings)
      : fulgur::Module({.automatic_optimization = !settings.at("manual").get<bool>()}),
        settings_(settings),
        body_(register_module("body",
                              nn::Sequential(nn::Linear(6, 16), nn::Tanh(),
                                             nn::Dropout(settings.at("dropout").get<double>())))),
        head_(register_module("head", nn::Linear(16, 3))) {
    if (settings.at("batch_norm").get<bool>()) body_->push_back(nn::BatchNorm1d(16));
  }

  fulgur::Output training_step(const fulgur::Batch& batch, fulgur::Step& step) override {
    const auto [x, y] = batch.tensors<2>();
    torch::Tensor loss;
    if (manual()) {
      for (size_t index = 0; index < step.num_optimizers(); ++index) {
        loss = cross_entropy(forward(x), y);
        step.log("loss_" + std::to_string(index), loss);
        step.backward(loss, {.optimizer = index});
        step.optimizer_step(index);
      }
    } else {
      loss = cross_entropy(forward(x), y);
    }
    step.log("train_loss", loss, {.on_epoch = true});
    step.log("lr", step.optimizer().param_groups()[0].options().get_lr());
    return loss;
  }

  fulgur::Output validation_step(const fulgur::Batch& batch, fulgur::Step& step) override {
    return evaluate("val", batch, step);
  }

  fulgur::Output test_step(const fulgur::Batch& batch, fulgur::Step& step) override {
    return evaluate("test", batch, step);
  }

  fulgur::Output predict_step(const fulgur::Batch& batch, fulgur::Step& /*step*/) override {
    return forward(batch[0].tensor());
  }

  void configure_optimizers(fulgur::Optimizers& optimizers) override {
    if (manual()) {
      optimizers.add(make_optimizer(body_->parameters()));
      optimizers.add(make_optimizer(head_->parameters()));
      return;
    }
    auto& entry = optimizers.add(make_optimizer(parameters()));
    if (const auto interval = if_set<std::string>(settings_.at("step_lr_interval"))) {
      entry.schedule(fulgur::StepLR(
          {.gamma = 0.5,
           .interval = interval == "step" ? fulgur::Interval::step : fulgur::Interval::epoch,
           .step_size = settings_.at("step_lr_size")}));
    }
  }

 private:
  bool manual() const { return !module_options().automatic_optimization; }
  torch::Tensor forward(const torch::Tensor& x) { return head_(body_->forward(x)); }

  fulgur::Output evaluate(const std::string& stage, const fulgur::Batch& batch,
                          fulgur::Step& step) {
    const auto [x, y] = batch.tensors<2>();
    const torch::Tensor logits = forward(x);
    step.log(stage + "_loss", cross_entropy(logits, y));
    step.log(stage + "_right", logits.argmax(1).eq(y).sum(), {.reduce = fulgur::Reduce::sum});
    step.log(stage + "_top_logit", logits.max(), {.reduce = fulgur::Reduce::max});
    return {};
  }

  std::shared_ptr<optim::Optimizer> make_optimizer(const std::vector<torch::Tensor>& of) const {
    const double lr = settings_.at("lr"), decay = settings_.at("weight_decay");
    if (settings_.at("optimizer") == "adam") {
      return std::make_shared<optim::Adam>(of, optim::AdamOptions(lr).weight_decay(decay));
    }
    if (settings_.at("optimizer") == "adamw") {
      return std::make_shared<optim::AdamW>(of, optim::AdamWOptions(lr).weight_decay(decay));
    }
    const double momentum = settings_.at("momentum");
    return std::make_shared<optim::SGD>(
        of, optim::SGDOptions(lr).momentum(momentum).weight_decay(decay));
  }

  const Json& settings_;
  nn::Sequential body_;
  nn::Linear head_;
};

fulgur::Trainer make_trainer(const Json& settings) {
  const auto val_batches = if_set<int64_t>(settings.at("limit_val_batches"));
  fulgur::Trainer trainer({
      .accumulate_grad_batches = settings.at("accumulate_grad_batches"),
      .check_val_every_n_epoch = settings.at("check_val_every_n_epoch"),
      .enable_model_summary = false,
      .enable_progress_bar = false,
      .gradient_clip_algorithm = settings.at("gradient_clip_algorithm") == "value"
                                     ? fulgur::GradientClip::value
                                     : fulgur::GradientClip::norm,
      .gradient_clip_val = if_set<double>(settings.at("gradient_clip_val")),
      .limit_train_batches = fulgur::Limit::fraction(settings.at("limit_train_fraction")),
      .limit_val_batches =
          val_batches ? fulgur::Limit::batches(*val_batches) : fulgur::Limit::all(),
      .log_every_n_steps = settings.at("log_every_n_steps"),
      .max_epochs = if_set<int64_t>(settings.at("max_epochs")),
      .max_steps = if_set<int64_t>(settings.at("max_steps")),
      .val_check_interval = if_set<int64_t>(settings.at("val_check_interval")),
  });
  if (const auto patience = if_set<int>(settings.at("early_stopping_patience"))) {
    trainer.add_callback(fulgur::EarlyStopping({.monitor = "val_loss", .patience = *patience}));
  }
  return trainer;
}

Json train(const Json& settings) {
  fulgur::seed_everything(7);
  const fulgur::DataLoader train_loader = make_loader(settings.at("train_rows"));
  std::vector<fulgur::DataLoader> validation;
  while (validation.size() < settings.at("val_loaders").get<size_t>()) {
    validation.push_back(make_loader(21 + (6 * std::ssize(validation))));
  }
  const fulgur::DataLoader test = make_loader(19);
  Model model(settings);
  fulgur::Trainer trainer = make_trainer(settings);

  const fulgur::FitResult fitted = trainer.fit(model, train_loader, validation);
  Json result{{"run_dir", std::filesystem::absolute(fitted.run_dir()).string()},
              {"global_step", fitted.global_step()},
              {"epochs", fitted.epochs()},
              {"predictions", Json::array()}};
  for (const auto& [name, value] : fitted.metrics()) result["metrics"][name] = value;
  if (settings.at("test_and_predict").get<bool>()) {
    for (const auto& [name, value] : trainer.test(model, test)) result["metrics"][name] = value;
    for (const auto& part : trainer.predict(model, test)) {
      result["predictions"].push_back(to_list(part.tensor()));
    }
  }
  for (const auto& weights : {model.named_parameters(), model.named_buffers()}) {
    for (const auto& weight : weights) result["weights"][weight.key()] = to_list(weight.value());
  }
  return result;
}

}  // namespace

int main() {
  torch::set_num_threads(1);
  Json results = Json::array();
  for (const Json& settings : Json::parse(std::cin)) results.push_back(train(settings));
  std::cout << results << '\n';
}
