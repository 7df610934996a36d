#include "metrics/work_clock.h"

#include <utility>

namespace fulgur::detail {

void WorkClock::count(std::string_view unit, int64_t amount) {
  for (auto& [name, total] : running_.units_) {
    if (name == unit) {
      total += amount;
      return;
    }
  }
  running_.units_.emplace_back(unit, amount);
}

void WorkClock::finish_batch(int64_t samples) {
  switch_to(phase_);
  ++running_.batches_;
  running_.samples_ += samples;
  reading_ = running_;
}

std::optional<Phase> WorkClock::switch_to(std::optional<Phase> phase) {
  const auto now = std::chrono::steady_clock::now();
  if (phase_) {
    running_.seconds_[static_cast<size_t>(*phase_)] +=
        std::chrono::duration<double>(now - since_).count();
    if (profile_) profile_->add_phase(*phase_, since_, now);
  }
  since_ = now;
  return std::exchange(phase_, phase);
}

}  // namespace fulgur::detail
