#include "core/random.h"

#include <ATen/Context.h>

#include <mutex>
#include <optional>

#include "fulgur/core/seed.h"

namespace fulgur {

namespace {

struct ChosenSeed {
  std::mutex mutex;
  std::optional<uint64_t> value;
};

ChosenSeed& chosen_seed() {
  static ChosenSeed seed;
  return seed;
}

}  // namespace

void seed_everything(uint64_t seed) {
  at::manual_seed(seed);
  const std::scoped_lock lock(chosen_seed().mutex);
  chosen_seed().value = seed;
}

namespace detail {

uint64_t loader_seed() {
  at::Generator generator = at::globalContext().defaultGenerator(at::kCPU);
  const std::scoped_lock lock(chosen_seed().mutex, generator.mutex());
  return chosen_seed().value.value_or(generator.current_seed());
}

uint64_t derive_seed(uint64_t seed, uint64_t key) {
  return PortableRandom(PortableRandom(seed).next() ^ key).next();
}

uint64_t PortableRandom::next() {
  state_ += 0x9E3779B97F4A7C15ULL;
  uint64_t bits = state_;
  bits = (bits ^ (bits >> 30U)) * 0xBF58476D1CE4E5B9ULL;
  bits = (bits ^ (bits >> 27U)) * 0x94D049BB133111EBULL;
  return bits ^ (bits >> 31U);
}

uint64_t PortableRandom::below(uint64_t bound) {
  // The lowest 2^64 % bound values would make small results slightly more likely.
  uint64_t bits = next();
  while (bits < bound && bits < -bound % bound) bits = next();
  return bits % bound;
}

double PortableRandom::unit() { return static_cast<double>(next() >> 11U) * 0x1p-53; }

torch::Tensor random_state(torch::Device device) {
  at::Generator generator = at::globalContext().defaultGenerator(device);
  const std::scoped_lock lock(generator.mutex());
  return generator.get_state();
}

void set_random_state(const torch::Tensor& state, torch::Device device) {
  at::Generator generator = at::globalContext().defaultGenerator(device);
  const std::scoped_lock lock(generator.mutex());
  generator.set_state(state);
}

RandomStateGuard::RandomStateGuard(torch::Device device)
    : device_(device),
      cpu_state_(random_state()),
      device_state_(device.is_cpu() ? torch::Tensor() : random_state(device)) {}

RandomStateGuard::~RandomStateGuard() { rewind(); }

void RandomStateGuard::rewind() const {
  set_random_state(cpu_state_);
  if (device_state_.defined()) set_random_state(device_state_, device_);
}

}  // namespace detail
}  // namespace fulgur
