#pragma once

#include <cstdint>

#include "fulgur/core/tree.h"

namespace fulgur::detail {

/// The seed of seed_everything or, if that was never called, of LibTorch's generator.
uint64_t loader_seed();

/// A seed for one use, such as an epoch or a sample, unrelated to that of any other key.
uint64_t derive_seed(uint64_t seed, uint64_t key);

/// SplitMix64. The standard library's distributions differ between implementations, and a resumed
/// run must find the order that it left.
class PortableRandom {
 public:
  explicit PortableRandom(uint64_t seed) : state_(seed) {}
  uint64_t next();
  /// Uniform in [0, bound).
  uint64_t below(uint64_t bound);
  /// Uniform in [0, 1).
  double unit();

 private:
  uint64_t state_;
};

/// The state of LibTorch's default generator for the device.
torch::Tensor random_state(torch::Device device = at::kCPU);
void set_random_state(const torch::Tensor& state, torch::Device device = at::kCPU);

/// Puts the default generators of the CPU and of `device` back as they were.
class RandomStateGuard {
 public:
  explicit RandomStateGuard(torch::Device device = at::kCPU);
  RandomStateGuard(const RandomStateGuard&) = delete;
  RandomStateGuard& operator=(const RandomStateGuard&) = delete;
  ~RandomStateGuard();

  /// Goes back now, as the destructor will again.
  void rewind() const;

 private:
  torch::Device device_;
  torch::Tensor cpu_state_;
  torch::Tensor device_state_;
};

}  // namespace fulgur::detail
