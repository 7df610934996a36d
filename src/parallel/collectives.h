// Exchanges that are the same under every strategy. In a group of one, nothing travels.
#pragma once

#include <vector>

#include "core/device_scalar.h"
#include "core/process_group.h"
#include "fulgur/core/state.h"

namespace fulgur::detail {

/// What is asked of the loop at a safe point.
struct LoopRequests {
  int signal = 0;
  bool cancelled = false;
  bool stop = false;
  bool out_of_time = false;
  bool save = false;
  bool batch = false;  ///< In an evaluation: there is another to be made.
};

/// What any rank asks for, so that all take the same path through the loop.
LoopRequests merge_requests(ProcessGroup& group, const LoopRequests& own);
bool on_any_rank(ProcessGroup& group, bool own);
int64_t least_over_ranks(ProcessGroup& group, int64_t own);
/// `on_hosts` is the sum of each rank's on_host(). If any term was on a device, this sums them
/// there.
DeviceScalar complete_sum(ProcessGroup& group, const DeviceScalar& own, double on_hosts,
                          torch::Device device);

/// Every rank's state, on rank 0 or on all; elsewhere none. Opaque values arrive as nothing.
std::vector<State> gather_states(ProcessGroup& group, const State& own, bool to_all);
State broadcast_state(ProcessGroup& group, const State& own, int from = 0);

/// All ranks' predictions, in the order of one process.
std::vector<Tree> gather_predictions(ProcessGroup& group, std::vector<Tree> own);

/// Ranks that were seeded alike would otherwise draw the same dropout masks and noise.
void separate_random_streams(const ProcessGroup& group);
/// So that the program goes on alike on all ranks.
void rejoin_random_streams(ProcessGroup& group, torch::Device device);

}  // namespace fulgur::detail
