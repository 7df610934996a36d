#include "replay/plan/forecasts.h"

#include <algorithm>

namespace fulgur::detail::replay {

namespace {

constexpr size_t most_remembered = 4096;
/// A miss wastes more than a hit gains, and three in a row end a fusion.
constexpr int weight_of_miss = 3;
constexpr int most_doubt = (3 * weight_of_miss) - 1;

/// The most memory that separate calls need for large results. Where a call saves something, the
/// backward pass will need a gradient of its result besides.
int64_t peak_bytes(std::span<const TracedCall> trace) {
  int64_t peak = 0;
  for (const TracedCall& call : trace) {
    const CallPlan& plan = *call.plan;
    const bool has_gradient = !plan.saved.empty() && !plan.large_results.empty();
    const int64_t gradient = has_gradient ? plan.optimized.buffers[plan.large_results[0]].bytes : 0;
    peak = std::max(peak, call.live_bytes + gradient);
  }
  return peak;
}

}  // namespace

void Forecast::count(bool came_true) {
  doubt = std::max(doubt + (came_true ? -1 : weight_of_miss), 0);
  is_proven = is_proven || came_true;
  if (doubt > most_doubt) fusion = nullptr;
}

uint64_t extend_path(uint64_t path, const TracedCall& call) {
  path = Key::mix(path, static_cast<int64_t>(call.plan->id));
  for (const int source : call.sources) path = Key::mix(path, source);
  return path;
}

Forecast* Forecasts::find(uint64_t path) {
  const auto found = forecasts_.find(path);
  return found == forecasts_.end() ? nullptr : &found->second;
}

void Forecasts::learn(std::span<const TracedCall> trace, uint64_t path) {
  if (std::max(forecasts_.size(), times_seen_.size()) > most_remembered) *this = {};
  if (++times_seen_[path] != 2) return;

  std::vector<uint64_t> paths;
  std::vector<uint64_t> path_of_result;
  for (const TracedCall& call : trace) {
    paths.push_back(extend_path(paths.empty() ? 0 : paths.back(), call));
    path_of_result.resize(path_of_result.size() + call.plan->large_results.size(), paths.back());
  }
  // A fusion has all its results at once, where separate calls would free some on the way.
  const int64_t most_bytes = peak_bytes(trace) * 6 / 5;
  for (size_t first = 0; first < trace.size(); ++first) {
    std::shared_ptr<const FusedCalls> fusion = fuse_calls(trace.subspan(first), most_bytes);
    if (!fusion) continue;
    const size_t last = first + fusion->members.size() - 1;
    for (size_t position = first + 1; position <= last; ++position) {
      for (const int source : trace[position].sources) {
        size_t& until = forecasts_[path_of_result[source]].watch_until;
        until = std::max(until, position);
      }
    }
    Forecast& forecast = forecasts_[paths[first]];
    forecast.fusion = std::move(fusion);
    forecast.doubt = 0;
    forecast.is_proven = false;
    first = last;
  }
}

}  // namespace fulgur::detail::replay
