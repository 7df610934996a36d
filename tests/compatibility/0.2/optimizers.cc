// Frozen: see ../README.md. Shared losses, parameter groups, Muon, an optimizer of one's own, and
// activation checkpointing.
#include <fulgur/fulgur.h>

#include <sstream>

#include "../0.1/expect.inc"

using namespace fulgur;
namespace nn = torch::nn;

struct Lion : PerParameterOptimizer {
  Lion(std::vector<torch::Tensor> parameters, double lr)
      : PerParameterOptimizer(parameters, {{"lr", lr}, {"beta1", 0.9}, {"weight_decay", 0}}) {}

  void update(const torch::Tensor& parameter, const torch::Tensor& gradient, State& state,
              const State& options) const override {
    if (state.empty()) state.set("average", torch::zeros_like(parameter));
    auto average = state.get<torch::Tensor>("average");
    average.lerp_(gradient, 1 - options.get<double>("beta1"));
    parameter.sub_(average.sign() + options.get<double>("weight_decay") * parameter,
                   options.get<double>("lr"));
  }
};

struct Net : Module {
  explicit Net(bool automatic = true, bool checkpoints = false)
      : Module({.automatic_optimization = automatic}), checkpoints(checkpoints) {}

  Output training_step(const Batch& batch, Step& step) override {
    auto [x, y] = batch.tensors<2>();
    auto last = [this](const torch::Tensor& in, double scale) { return head(in * scale); };
    auto out = checkpoints ? checkpoint_activations(last, checkpoint_activations(body, x), 0.5)
                           : last(body->forward(x), 0.5);
    auto loss = torch::mse_loss(out, y);
    if (!module_options().automatic_optimization) {
      step.backward(loss);
      step.optimizer_step();
    }
    return loss;
  }

  void configure_optimizers(Optimizers& optimizers) override {
    const ParameterFilter matrices{.exclude = {"head"}, .max_dim = 2, .min_dim = 2};
    optimizers.add<Muon>(optimizers.select_parameters(matrices), 0.02);
    optimizers.add<Lion>(optimizers.select_parameters({.include = {"head"}}), 0.01)
        .group({.min_dim = 2}, {{"weight_decay", 0.1}});
    optimizers.add<torch::optim::AdamW>(optimizers.remaining_parameters(), 0.01)
        .group({"*.bias"}, {{"weight_decay", 0}})
        .schedule(StepLR({.gamma = 0.5}));
    module_options().automatic_optimization ? optimizers.share_loss()
                                            : optimizers.share_loss({0, 1, 2});
  }

  void on_train_start(Context& context) override {
    auto& lion = dynamic_cast<Lion&>(context.optimizer(1));
    EXPECT(lion.group_options().get<double>("weight_decay") == 0);
    EXPECT(lion.group_options(1).get<double>("weight_decay") == 0.1);
    EXPECT(context.optimizer(2).param_groups().size() == 2);
  }

  bool checkpoints;
  nn::Sequential body = register_module(
      "body", nn::Sequential(nn::Linear(3, 8), nn::BatchNorm1d(8), nn::Tanh(), nn::Dropout(0.2)));
  nn::Linear head = register_module("head", nn::Linear(8, 1));
};

DataLoader data() {
  auto x = torch::randn({32, 3});
  return DataLoader(TensorDataset({x, x.sum(1, true)}), {.batch_size = 8, .shuffle = true});
}

torch::Tensor train(const char* folder, int64_t steps, bool automatic, bool checkpoints) {
  seed_everything(0);
  Net model(automatic, checkpoints);
  Trainer({.default_root_dir = folder, .gradient_clip_val = 0.5, .max_steps = steps})
      .fit(model, data(), {.ckpt_path = "last"});
  return torch::cat({nn::utils::parameters_to_vector(model.parameters()),
                     model.named_buffers()["body.1.running_mean"]});
}

void use_muon_by_hand() {
  auto matrix = torch::zeros({2, 2}).requires_grad_();
  Muon muon({matrix}, {.adjust_lr_fn = MuonLrAdjustment::spectral_unclamped,
                       .eps = 1e-7,
                       .lr = 0.5,
                       .momentum = 0,
                       .nesterov = false,
                       .ns_coefficients = {1.5, -0.5, 0},
                       .ns_steps = 8,
                       .weight_decay = 0});
  matrix.mutable_grad() = torch::diag(torch::tensor({3.0, 1.0}));
  muon.step();
  EXPECT(matrix.allclose(-0.5 * torch::eye(2), 0, 0.01));

  std::stringstream file;
  torch::save(muon, file);
  Muon loaded({matrix}, MuonOptions{.adjust_lr_fn = MuonLrAdjustment::match_rms_adamw});
  torch::load(loaded, file);
  EXPECT(loaded.group_options().get<double>("lr") == 0.5);
  EXPECT(MuonOptions().adjust_lr_fn == MuonLrAdjustment::original);
  EXPECT(is_refused([] { Muon({torch::zeros({3})}, 0.1); }));
}

int main() {
  const torch::Tensor expected = train("plain", 10, true, false);
  EXPECT(train("manual", 10, false, false).equal(expected));
  EXPECT(train("checkpointed", 10, true, true).equal(expected));
  EXPECT(!train("resumed", 6, true, true).equal(expected));
  EXPECT(train("resumed", 10, true, true).equal(expected));
  use_muon_by_hand();

  Net model;
  EXPECT(!find_learning_rate(model, data()).points().empty());
}
