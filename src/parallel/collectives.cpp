#include "parallel/collectives.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <cmath>
#include <string>
#include <utility>

#include "checkpoint/bytes.h"
#include "core/fail.h"
#include "core/random.h"
#include "core/state_tensors.h"

namespace fulgur::detail {

LoopRequests merge_requests(ProcessGroup& group, const LoopRequests& own) {
  if (!group.is_shared()) return own;
  const torch::Tensor flags = at::tensor({own.signal, int{own.cancelled}, int{own.stop},
                                          int{own.out_of_time}, int{own.save}, int{own.batch}},
                                         at::kInt);
  group.all_reduce(flags, Combine::max);
  const int* all = flags.const_data_ptr<int>();
  return {.signal = all[0],
          .cancelled = all[1] != 0,
          .stop = all[2] != 0,
          .out_of_time = all[3] != 0,
          .save = all[4] != 0,
          .batch = all[5] != 0};
}

bool on_any_rank(ProcessGroup& group, bool own) {
  return merge_requests(group, {.stop = own}).stop;
}

int64_t least_over_ranks(ProcessGroup& group, int64_t own) {
  if (!group.is_shared()) return own;
  const torch::Tensor value = at::full(1, own, at::kLong);
  group.all_reduce(value, Combine::min);
  return value.item<int64_t>();
}

DeviceScalar complete_sum(ProcessGroup& group, const DeviceScalar& own, double on_hosts,
                          torch::Device device) {
  if (!std::isnan(on_hosts)) return on_hosts;
  const torch::Tensor sum = own.on(device).clone();
  group.all_reduce(sum, Combine::sum);
  return DeviceScalar(sum);
}

std::vector<State> gather_states(ProcessGroup& group, const State& own, bool to_all) {
  if (!group.is_shared()) return {own};
  // A rank has its own state already, so rank 0 need not even pack it for itself.
  const bool needed_elsewhere = to_all || group.rank() != 0;
  std::vector<State> all;
  for (std::string& bytes : group.gather(needed_elsewhere ? to_bytes(own) : "", to_all)) {
    if (std::ssize(all) == group.rank()) {
      all.push_back(own);
    } else {
      all.push_back(from_bytes(std::move(bytes)));
    }
  }
  return all;
}

State broadcast_state(ProcessGroup& group, const State& own, int from) {
  if (!group.is_shared()) return own;
  std::string bytes = group.rank() == from ? to_bytes(own) : "";
  const torch::Tensor length = at::full(1, std::ssize(bytes), at::kLong);
  group.broadcast(length, from);
  // Owned by the tensor, since a collective that has failed may still be writing to it.
  const torch::Tensor buffer = at::empty(length.item<int64_t>(), at::kByte);
  std::ranges::copy(bytes, static_cast<char*>(buffer.mutable_data_ptr()));
  group.broadcast(buffer, from);
  return group.rank() == from
             ? own
             : from_bytes({static_cast<const char*>(buffer.const_data_ptr()), buffer.nbytes()});
}

std::vector<Tree> gather_predictions(ProcessGroup& group, std::vector<Tree> own) {
  if (!group.is_shared()) return own;
  const State packed{{"outputs", list(std::move(own))}};
  if (holds_opaque(packed)) {
    fail(
        "predict: opaque values cannot be sent to another process; return tensors, or set "
        "gather_predictions = false");
  }
  const std::vector<State> ranks = gather_states(group, packed, /*to_all=*/true);
  std::vector<Tree> all;
  for (size_t round = 0, before = 1; before != all.size(); ++round) {
    before = all.size();
    for (const State& rank : ranks) {
      const auto outputs = rank.get<Tree>("outputs");
      if (round >= outputs.num_children()) continue;
      all.push_back(outputs[round]);
    }
  }
  return all;
}

void separate_random_streams(const ProcessGroup& group) {
  if (group.rank() != 0)
    at::manual_seed(
        derive_seed(at::randint(INT64_MAX, {}, at::kLong).item<int64_t>(), group.rank()));
}

void rejoin_random_streams(ProcessGroup& group, torch::Device device) {
  if (!group.is_shared()) return;
  if (!device.is_cpu()) rejoin_random_streams(group, at::kCPU);
  const torch::Tensor state = random_state(device);
  group.broadcast(state, 0);
  set_random_state(state, device);
}

}  // namespace fulgur::detail
