// Frozen: see ../README.md. Stopping, checkpoints, saved state and the model checks.
#include <fulgur/fulgur.h>

#include <stop_token>

#include "expect.inc"

namespace fs = std::filesystem;
namespace nn = torch::nn;

struct Regressor : fulgur::Module {
  explicit Regressor(int64_t width = 8)
      : body(register_module("body", nn::Linear(4, width))),
        head(register_module("head", nn::Linear(width, 1))) {
    save_hyperparameters({{"width", width}, {"activation", "tanh"}});
    register_state("calls", calls);
    register_state("latest", latest);
  }
  virtual torch::Tensor forward(const torch::Tensor& x) {
    return head(torch::dropout(body(x).tanh(), 0.1, is_training()));
  }
  fulgur::Output training_step(const fulgur::Batch& batch, fulgur::Step&) override {
    auto [x, y] = batch.tensors<2>();
    auto loss = torch::mse_loss(forward(x), y);
    ++calls;
    latest = loss.detach();
    return loss;
  }
  fulgur::Output validation_step(const fulgur::Batch& batch, fulgur::Step& step) override {
    auto [x, y] = batch.tensors<2>();
    step.log("val_loss", torch::mse_loss(forward(x), y));
    step.log("score", -std::abs(step.current_epoch() - 1));
    return {};
  }
  void configure_optimizers(fulgur::Optimizers& optimizers) override {
    optimizers.add<torch::optim::Adam>(parameters(), 0.05);
  }
  torch::Tensor weights() const { return nn::utils::parameters_to_vector(parameters()); }

  nn::Linear body, head;
  int64_t calls = 0;
  torch::Tensor latest = torch::zeros({});
};

fulgur::Batch table() {
  const torch::Tensor x = torch::arange(128.0).square().sin().view({32, 4});
  return fulgur::list({x, x.sum(1, /*keepdim=*/true)});
}

fulgur::DataLoader rows() {
  return fulgur::DataLoader(fulgur::TensorDataset(table()), {.batch_size = 8, .shuffle = true});
}

/// Counts samples across resumes, and acts at one step.
struct AtStep : fulgur::Callback {
  AtStep(int64_t step, std::function<void(fulgur::Context&)> action)
      : step(step), action(std::move(action)) {}
  void on_train_batch_end(fulgur::BatchEnd& end) override {
    samples += end.batch_size();
    if (end.global_step() == step) action(end);
  }
  void save_state(fulgur::State& state) const override { state.set("samples", samples); }
  void load_state(const fulgur::State& state) override { samples = state.get<int64_t>("samples"); }

  int64_t step;
  std::function<void(fulgur::Context&)> action;
  int64_t samples = 0;
};

void exact_resume() {
  fulgur::seed_everything(2);
  Regressor whole;
  fulgur::Trainer({.default_root_dir = "whole", .max_epochs = 3}).fit(whole, rows(), rows());

  fulgur::seed_everything(2);
  Regressor stopped;
  std::stop_source source;
  fulgur::Trainer first({.default_root_dir = "parts", .max_epochs = 3});
  first.add_callback(AtStep(6, [&](fulgur::Context& context) {
    context.request_checkpoint("six.ckpt");
    source.request_stop();
  }));
  const auto cancelled = first.fit(stopped, rows(), rows(), {.stop_token = source.get_token()});
  EXPECT(cancelled.stop_reason() == fulgur::StopReason::cancelled && cancelled.global_step() == 6);
  first.save_checkpoint(stopped, "by_hand.ckpt");

  for (const char* path : {"six.ckpt", "by_hand.ckpt", "last"}) {
    Regressor resumed;
    const bool is_last = std::string_view(path) == "last";
    fulgur::Trainer second({.default_root_dir = is_last ? "parts" : "branches", .max_epochs = 3});
    const auto counter = std::make_shared<AtStep>(-1, nullptr);
    second.add_callback(counter);
    const auto result = second.fit(resumed, rows(), rows(), {.ckpt_path = path});
    EXPECT(resumed.weights().equal(whole.weights()) && resumed.latest.equal(whole.latest));
    EXPECT(resumed.calls == 12 && counter->samples == 96 && result.epochs() == 3);
    EXPECT(fs::equivalent(result.run_dir(), cancelled.run_dir()) == is_last);
  }

  const fulgur::State saved = fulgur::read_hyperparameters("six.ckpt");
  Regressor rebuilt(saved.get<int64_t>("width"));
  EXPECT(saved.get<std::string>("activation") == "tanh" && rebuilt.hparams().contains("width"));
  EXPECT(fulgur::load_weights(rebuilt, "six.ckpt").ok());
  EXPECT(rebuilt.weights().equal(stopped.weights()));

  Regressor wider(9);
  EXPECT(is_refused([&] { fulgur::load_weights(wider, "six.ckpt"); }));
  const fulgur::LoadReport report = fulgur::load_weights(wider, "six.ckpt", {.strict = false});
  EXPECT(report.misshapen.size() == 3 && report.missing.empty() && report.extra.empty());
}

void best_and_early() {
  Regressor model;
  fulgur::Trainer trainer({.limit_val_batches = fulgur::Limit::batches(1), .max_epochs = 50});
  auto& early = trainer.add_callback(fulgur::EarlyStopping(fulgur::EarlyStoppingOptions{
      .min_delta = 0.5, .mode = fulgur::Mode::max, .monitor = "score", .patience = 2}));
  auto& saver = trainer.add_callback(
      fulgur::ModelCheckpoint(fulgur::ModelCheckpointOptions{.dirpath = "kept",
                                                             .mode = fulgur::Mode::max,
                                                             .monitor = "score",
                                                             .save_last = true,
                                                             .save_top_k = 2}));
  const auto result = trainer.fit(model, rows(), rows());
  EXPECT(result.stop_reason() == fulgur::StopReason::requested && result.epochs() == 4);
  EXPECT(early.best_score() == 0 && saver.best_model_score() == 0);
  EXPECT(fs::equivalent(saver.best_model_path(), "kept/epoch=1-step=8.ckpt"));
  EXPECT(fs::equivalent(saver.last_model_path(), "kept/last.ckpt"));
  trainer.validate(model, rows(), {.ckpt_path = "best"});
  EXPECT(model.calls == 8);

  fulgur::Trainer by_steps({.max_epochs = 50});
  by_steps.add_callback(fulgur::ModelCheckpoint(
      {.dirpath = "steps", .every_n_train_steps = 3, .mode = fulgur::Mode::min, .save_top_k = -1}));
  by_steps.add_callback(AtStep(7, [](fulgur::Context& context) { context.request_stop(); }));
  EXPECT(by_steps.fit(model, rows()).global_step() == 7 && fs::exists("steps/epoch=0-step=3.ckpt"));
}

struct Mixer : Regressor {
  torch::Tensor forward(const torch::Tensor& x) override { return head(body(x).softmax(0)); }
};

void model_checks() {
  using fulgur::Check;
  fulgur::seed_everything(3);
  Regressor sound;
  Mixer mixer;
  const fulgur::Report fine = fulgur::verify(sound, table());
  EXPECT(fine.ok() && !fine.failed(Check::overfit) && sound.calls == 0);
  EXPECT(fine.verdict(Check::parameters_train) == fulgur::Verdict::passed);

  const fulgur::VerifyOptions frozen{.batch_dim = 0, .frozen = {"body."}, .skip = {Check::overfit}};
  EXPECT(fulgur::verify(sound, table(), frozen).failed(Check::frozen_parameters));
  const fulgur::Report mixed = fulgur::verify(
      mixer, [&](const fulgur::Tree& x) { return mixer.forward(x.tensor()); }, table()[0]);
  EXPECT(!mixed.ok() && mixed.failed(Check::batch_mixing) && !mixed.to_string().empty());

  fulgur::Trainer warns(
      {.fast_dev_run = fulgur::FastDevRun::off, .max_steps = 1, .verify = fulgur::Verify::warn});
  warns.fit(mixer, rows());
  EXPECT(warns.global_step() == 1 && warns.verification().failed(Check::batch_mixing));
  EXPECT(is_refused([&] {
    fulgur::Trainer({.max_steps = 1, .verify = fulgur::Verify::strict}).fit(mixer, rows());
  }));

  fulgur::Trainer({.default_root_dir = "trial", .fast_dev_run = fulgur::FastDevRun::only})
      .fit(sound, rows(), rows());
  EXPECT(!fs::exists("trial"));
  Regressor fresh;
  fulgur::Trainer({.fast_dev_run = fulgur::FastDevRun::before_fit,
                   .max_steps = 2,
                   .verify_options = {.skip = {Check::overfit}}})
      .fit(fresh, rows());
  EXPECT(fresh.calls == 2);
}

int main() {
  exact_resume();
  best_and_early();
  model_checks();
}
