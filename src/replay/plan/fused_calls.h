#pragma once

#include <span>

#include "replay/plan/call_plan.h"

namespace fulgur::detail::replay {

/// A call that makes or takes a large result. Those results are numbered through the step.
struct TracedCall {
  /// Stand in `sources` for a tensor that is in no such result, or that does not begin with it.
  static constexpr int unknown = -1;
  static constexpr int shifted = -2;

  bool is_same(const TracedCall& other) const {
    return plan == other.plan && sources == other.sources && first_result == other.first_result;
  }

  std::shared_ptr<const CallPlan> plan;
  /// For each input, the result that it is.
  std::vector<int> sources{};
  /// The number of its own first large result.
  int first_result = 0;
  /// Of the step's large results, when it returned.
  int64_t live_bytes = 0;
};

/// One program for a call and for those that follow it, whose kernels are fused into the first's.
struct FusedCalls {
  struct Member {
    TracedCall call;
    /// For each buffer of its own program, that of the common one. The first's keep their numbers.
    std::vector<int> buffers{};
  };
  /// An earlier result that only the following calls take.
  struct SideInput {
    int buffer;
    int source;
  };

  Program program{};
  std::vector<Member> members{};
  std::vector<SideInput> side_inputs{};
};

/// Fuses the first call with as many of the next as it can, so long as their results and those that
/// are alive already have at most `most_bytes`. Null if that is none.
std::shared_ptr<const FusedCalls> fuse_calls(std::span<const TracedCall> calls, int64_t most_bytes);

}  // namespace fulgur::detail::replay
