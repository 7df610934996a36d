// A GAN with two optimizers learns to draw points from a ring: ./run example gan [STEPS]
#include <fulgur/fulgur.h>

#include <format>
#include <iostream>
#include <numbers>

namespace nn = torch::nn;

constexpr int64_t noise_size = 8;

nn::Sequential perceptron(int64_t inputs, int64_t outputs) {
  return nn::Sequential(nn::Linear(inputs, 64), nn::LeakyReLU(), nn::Linear(64, 64),
                        nn::LeakyReLU(), nn::Linear(64, outputs));
}

struct Gan : fulgur::Module {
  nn::Sequential generator = register_module("generator", perceptron(noise_size, 2));
  nn::Sequential critic = register_module("critic", perceptron(2, 1));

  torch::Tensor draw(int64_t count, torch::Device device) {
    return generator->forward(torch::randn({count, noise_size}, device));
  }

  // Called once for each optimizer, with the other one's parameters switched off.
  fulgur::Output training_step(const fulgur::Batch& batch, fulgur::Step& step) override {
    auto fake_scores = critic->forward(draw(step.batch_size(), step.device()));
    if (step.optimizer_idx() == 1) {
      auto loss = torch::softplus(-fake_scores).mean();
      step.log("generator_loss", loss, {.prog_bar = true});
      return loss;
    }
    auto real_scores = critic->forward(batch[0].tensor());
    auto loss = torch::softplus(fake_scores).mean() + torch::softplus(-real_scores).mean();
    step.log("critic_loss", loss, {.prog_bar = true});
    return loss;
  }

  void configure_optimizers(fulgur::Optimizers& optimizers) override {
    for (const auto& player : {critic, generator}) {
      optimizers
          .add<torch::optim::Adam>(player->parameters(),
                                   torch::optim::AdamOptions(2e-3).betas({0.5, 0.99}))
          .schedule(fulgur::CosineAnnealingLR({.interval = fulgur::Interval::step}));
    }
  }
};

int main(int argc, char** argv) {
  fulgur::seed_everything(0);
  auto angles = 2 * std::numbers::pi * torch::rand({4096});
  auto ring = (2 * torch::stack({angles.cos(), angles.sin()}, 1)) + (0.1 * torch::randn({4096, 2}));
  fulgur::DataLoader train(fulgur::TensorDataset({ring}), {.batch_size = 128, .shuffle = true});

  Gan gan;
  fulgur::Trainer({.max_steps = argc > 1 ? std::stoll(argv[1]) : 1500}).fit(gan, train);

  const torch::NoGradGuard no_grad;
  gan.to(torch::kCPU);
  auto points = gan.draw(4000, torch::kCPU);
  auto on_ring = (points.norm(2, 1) - 2).abs() < 0.3;
  auto sectors = torch::atan2(points.select(1, 1), points.select(1, 0))
                     .masked_select(on_ring)
                     .histc(12, -std::numbers::pi, std::numbers::pi);
  std::cout << std::format("{:.0f}% of the drawn points are on the ring, in {} of its 12 sectors\n",
                           100 * on_ring.mean(torch::kFloat).item<double>(),
                           sectors.ge(100).sum().item<int64_t>());
}
