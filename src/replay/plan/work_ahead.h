#pragma once

#include <optional>

#include "replay/plan/forecasts.h"
#include "replay/plan/live_bytes.h"
#include "replay/plan/write_watch.h"

namespace fulgur::detail::replay {

/// Fusion across the calls of a forward pass. A call also computes those that followed it in
/// earlier steps, into memory that nothing else can reach. Each gets its results from there if it
/// does come next, and if nothing can have written to its inputs.
class WorkAhead {
 public:
  WorkAhead() = default;
  WorkAhead(const WorkAhead&) = delete;
  WorkAhead& operator=(const WorkAhead&) = delete;

  /// If not, the call is made from its plan alone.
  bool concerns(const CallPlan& plan) const {
    return !results_.empty() || (!plan.large_results.empty() && WriteWatch::is_supported);
  }
  /// Opens the frame, and leaves in it the call's buffers under their own numbers.
  void compute(const std::shared_ptr<const CallPlan>& plan, const CallSite& site, Frame& frame);
  /// LibTorch is about to get these, and may keep pointers to their memory.
  void stop_watching(Values arguments);
  void end_step();

  /// How many calls have got their results from an earlier one.
  int64_t calls_served() const { return calls_served_; }

 private:
  struct Result {
    WriteWatch watch;
    size_t watch_until;
  };
  /// The results of calls that have not come yet.
  struct Pending {
    Forecast* forecast;
    std::shared_ptr<const FusedCalls> fusion;
    std::vector<Memory> memory;
    uint64_t float_mode;
    size_t next_member = 1;
  };

  int find_result(const at::Tensor& tensor) const;
  bool is_intact(int source) const;
  bool is_pending(const TracedCall& call) const;
  bool may_begin(const FusedCalls& fusion, const TracedCall& call) const;
  void begin(Forecast& forecast, const CallSite& site, Frame& frame);
  void hand_over(const CallPlan& plan, Frame& frame);
  void trace(TracedCall call, const Frame& frame, size_t watch_until);
  void drop_pending(bool came_true);
  /// Replay's own access to a result must not count as a write.
  void pause_watch(int result);
  void resume_watches();

  Forecasts forecasts_;
  std::vector<TracedCall> trace_;
  uint64_t path_ = 0;
  std::vector<Result> results_;
  ska::flat_hash_map<const c10::StorageImpl*, int> result_in_;
  LiveBytes live_bytes_;
  std::vector<int> paused_;
  std::optional<Pending> pending_;
  int64_t calls_served_ = 0;
};

}  // namespace fulgur::detail::replay
