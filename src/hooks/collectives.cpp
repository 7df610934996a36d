#include "hooks/collectives.h"

#include <ATen/ATen.h>

#include "checkpoint/bytes.h"
#include "core/fail.h"
#include "core/state_tensors.h"
#include "hooks/run.h"

namespace fulgur {

namespace detail {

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

}  // namespace detail

namespace {

State sendable(std::string_view operation, State state) {
  if (detail::holds_opaque(state))
    detail::fail("{}: an opaque value cannot leave its process; send tensors and numbers",
                 operation);
  return state;
}

Tree on_device(const State& received, torch::Device device) {
  return received.get<Tree>("value").map(
      [&](const torch::Tensor& tensor) { return tensor.detach().to(device); });
}

}  // namespace

torch::Tensor Context::all_reduce(const torch::Tensor& value, Reduce reduce) const {
  if (!value.defined()) detail::fail("all_reduce: the tensor is undefined");
  torch::Tensor result = value.detach().clone(at::MemoryFormat::Contiguous);
  const auto extreme = reduce == Reduce::min ? detail::Combine::min : detail::Combine::max;
  run_.group->all_reduce(
      result, reduce == Reduce::sum || reduce == Reduce::mean ? detail::Combine::sum : extreme);
  return reduce == Reduce::mean ? result / world_size() : result;
}

std::vector<Tree> Context::all_gather(const Tree& value) const {
  std::vector<Tree> all;
  for (const State& state :
       gather_states(*run_.group, sendable("all_gather", {{"value", value}}), /*to_all=*/true)) {
    all.push_back(on_device(state, device()));
  }
  return all;
}

State Context::broadcast_state(const State& state, int from) const {
  if (from < 0 || from >= world_size())
    detail::fail("broadcast: there is no rank {} among {}", from, world_size());
  return detail::broadcast_state(*run_.group, sendable("broadcast", state), from);
}

Tree Context::broadcast(const Tree& value, int from) const {
  return on_device(broadcast_state({{"value", value}}, from), device());
}

void Context::barrier() const { run_.group->barrier(); }

}  // namespace fulgur
