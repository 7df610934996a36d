#pragma once

#include <unordered_map>

#include "replay/plan/fused_calls.h"

namespace fulgur::detail::replay {

/// What earlier steps did after a call, when they had come to it by the same path.
struct Forecast {
  /// A fusion that keeps being made in vain is given up.
  void count(bool came_true);

  /// May be null.
  std::shared_ptr<const FusedCalls> fusion{};
  /// The position in the trace of the last call that counts on this one's results being unchanged.
  size_t watch_until = 0;
  /// Grows with each miss, and shrinks with each hit.
  int doubt = 0;
  /// Whether it has once given the bits of separate calls.
  bool is_proven = false;
};

/// The hash of a trace that is one call longer.
uint64_t extend_path(uint64_t path, const TracedCall& call);

class Forecasts {
 public:
  /// May be null. It lasts until the next `learn`.
  Forecast* find(uint64_t path);
  /// Takes the trace of a whole step, and plans for it when it comes for the second time.
  void learn(std::span<const TracedCall> trace, uint64_t path);

 private:
  std::unordered_map<uint64_t, Forecast> forecasts_;
  std::unordered_map<uint64_t, int64_t> times_seen_;
};

}  // namespace fulgur::detail::replay
