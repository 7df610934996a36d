#pragma once

#include <torch/torch.h>

#include <cmath>

/// Poles that are balanced on carts, simulated side by side.
class CartPoles {
 public:
  CartPoles(int64_t count, const at::Generator& generator)
      : state_((torch::rand({count, 4}, generator) - 0.5) / 10), upright_(torch::ones({count})) {}

  /// [count, 4]: the cart's place and speed, and the pole's angle and its rate.
  torch::Tensor observe() const { return state_.clone(); }
  /// 1 for each pole that has yet to fall, and 0 for the others.
  torch::Tensor upright() const { return upright_.clone(); }

  /// Pushes each cart for 20 ms: to the left for 0, to the right for 1.
  void push(const torch::Tensor& actions) {
    constexpr float gravity = 9.8F, total_mass = 1.1F, pole_mass = 0.1F, half_length = 0.5F,
                    tick = 0.02F;
    auto states = state_.accessor<float, 2>();
    auto standing = upright_.accessor<float, 1>();
    const auto to_the_right = actions.accessor<int64_t, 1>();
    for (int64_t i = 0; i < states.size(0); ++i) {
      if (standing[i] == 0) continue;
      float &place = states[i][0], &speed = states[i][1], &angle = states[i][2],
            &spin = states[i][3];
      const float force = to_the_right[i] == 1 ? 10 : -10;
      const float sine = std::sin(angle), cosine = std::cos(angle);
      const float drive = (force + (pole_mass * half_length * spin * spin * sine)) / total_mass;
      const float spin_up =
          ((gravity * sine) - (cosine * drive)) /
          (half_length * ((4.0F / 3) - (pole_mass * cosine * cosine / total_mass)));
      place += tick * speed;
      speed += tick * (drive - (pole_mass * half_length * spin_up * cosine / total_mass));
      angle += tick * spin;
      spin += tick * spin_up;
      if (std::abs(place) > 2.4F || std::abs(angle) > 0.21F) standing[i] = 0;
    }
  }

 private:
  torch::Tensor state_;
  torch::Tensor upright_;
};
