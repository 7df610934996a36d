// A policy-gradient agent learns to balance a pole, fed by a stream from a simulator:
// ./run example cartpole
#include <fulgur/fulgur.h>

#include <format>
#include <iostream>

#include "cartpole.h"

namespace nn = torch::nn;

constexpr int longest_episode = 200;

struct Agent : fulgur::Module {
  nn::Sequential policy =
      register_module("policy", nn::Sequential(nn::Linear(4, 32), nn::Tanh(), nn::Linear(32, 2)));

  // Each tensor is [episodes, time, ...].
  fulgur::Output training_step(const fulgur::Batch& batch, fulgur::Step& step) override {
    auto [observations, actions, upright] = batch.tensors<3>();
    auto reward_to_come = upright.flip(1).cumsum(1).flip(1);
    auto advantage = reward_to_come - (reward_to_come.sum(0) / upright.sum(0).clamp_min(1));
    auto log_chances =
        policy->forward(observations).log_softmax(2).gather(2, actions.unsqueeze(2)).squeeze(2);

    const auto length = upright.sum(1).mean().item<double>();
    step.count("frames", upright.sum());
    step.log("episode_length", length, {.prog_bar = true});
    if (length >= 190) step.request_stop();
    return -(log_chances * advantage * upright).sum() / upright.sum();
  }

  void configure_optimizers(fulgur::Optimizers& optimizers) override {
    optimizers.add<torch::optim::Adam>(parameters(), 2e-2);
  }
};

/// A stream is read on the training thread and never ahead, so it plays with the current weights.
struct Episodes : fulgur::Stream {
  explicit Episodes(nn::Sequential agent_policy) : policy(std::move(agent_policy)) {}

  fulgur::SizedBatch next_batch(int64_t episodes, fulgur::Sample& sample) override {
    const torch::NoGradGuard no_grad;
    CartPoles carts(episodes, sample.generator());
    const torch::Device device = policy->parameters().front().device();
    std::vector<torch::Tensor> observations, actions, upright;
    // It goes on after all poles have fallen, since batches of one shape can be replayed.
    for (int time = 0; time < longest_episode; ++time) {
      observations.push_back(carts.observe());
      upright.push_back(carts.upright());
      auto chances = policy->forward(observations.back().to(device)).softmax(1).cpu();
      actions.push_back(
          chances.multinomial(1, /*replacement=*/true, sample.generator()).squeeze(1));
      carts.push(actions.back());
    }
    return {.batch = fulgur::list({torch::stack(observations, 1), torch::stack(actions, 1),
                                   torch::stack(upright, 1)}),
            .size = episodes};
  }

  nn::Sequential policy;
};

int main() {
  fulgur::seed_everything(0);
  Agent agent;
  // Each episode is judged against the others, so this loss mixes its samples on purpose.
  fulgur::Trainer trainer({.log_every_n_steps = 1,
                           .max_steps = 300,
                           .verify_options = {.skip = {fulgur::Check::batch_mixing}}});
  auto result = trainer.fit(agent, fulgur::DataLoader(Episodes(agent.policy), {.batch_size = 32}));

  std::cout << trainer.replay_report().to_string() << '\n';
  std::cout << std::format(
      "The pole stays up for {:.0f} of {} frames, after {} steps and {} frames\n",
      result.metrics()["episode_length"], longest_episode, result.global_step(),
      result.throughput().total("frames"));
}
