#include "replay/plan/work_ahead.h"

#include <algorithm>
#include <cstring>

#include "kernels/float_mode.h"

namespace fulgur::detail::replay {

namespace {

/// A step that goes on beyond this is traced anew, as if another had begun.
constexpr size_t longest_trace = 4096;

}  // namespace

void WorkAhead::compute(const std::shared_ptr<const CallPlan>& plan, const CallSite& site,
                        Frame& frame) {
  if (trace_.size() == longest_trace) end_step();
  TracedCall call{.plan = plan, .first_result = static_cast<int>(results_.size())};
  bool is_traced = !plan->large_results.empty();
  for (const CallSite::Input& input : site.inputs) {
    const int result = find_result(*input.tensor);
    const bool is_shifted = result >= 0 && input.tensor->storage_offset() != 0;
    call.sources.push_back(is_shifted ? TracedCall::shifted : result);
    is_traced = is_traced || result >= 0;
  }
  // A view changes nothing, and may come between any two calls.
  is_traced = is_traced && !plan->optimized.instructions.empty();
  const uint64_t path = extend_path(path_, call);
  Forecast* forecast = is_traced ? forecasts_.find(path) : nullptr;
  const bool is_ready = is_traced && is_pending(call);
  if (is_traced && !is_ready) drop_pending(false);
  const bool begins =
      !is_ready && forecast && forecast->fusion && may_begin(*forecast->fusion, call);

  paused_.clear();
  for (const CallSite::Input& input : site.inputs) pause_watch(find_result(*input.tensor));
  open_call(*plan, begins ? forecast->fusion->program : plan->optimized, site, frame);
  if (begins) {
    begin(*forecast, site, frame);
  } else if (is_ready) {
    hand_over(*plan, frame);
  } else {
    frame.execute(site.numbers);
  }

  if (is_traced) {
    trace(std::move(call), frame, forecast ? forecast->watch_until : 0);
    path_ = path;
  }
  resume_watches();
}

void WorkAhead::trace(TracedCall call, const Frame& frame, size_t watch_until) {
  for (const int buffer : call.plan->large_results) {
    const c10::Storage& storage = frame.memory(buffer).storage;
    paused_.push_back(static_cast<int>(results_.size()));
    result_in_[storage.unsafeGetStorageImpl()] = paused_.back();
    results_.push_back({.watch = WriteWatch(storage), .watch_until = watch_until});
    live_bytes_.add(storage);
  }
  call.live_bytes = live_bytes_.total();
  trace_.push_back(std::move(call));
}

int WorkAhead::find_result(const at::Tensor& tensor) const {
  if (!tensor.has_storage()) return TracedCall::unknown;
  const auto found = result_in_.find(tensor.storage().unsafeGetStorageImpl());
  return found == result_in_.end() ? TracedCall::unknown : found->second;
}

bool WorkAhead::is_intact(int source) const { return results_[source].watch.is_intact(); }

bool WorkAhead::is_pending(const TracedCall& call) const {
  return pending_ && pending_->fusion->members[pending_->next_member].call.is_same(call) &&
         pending_->float_mode == kernels::FloatMode::current() &&
         std::ranges::all_of(call.sources, [&](int source) { return is_intact(source); });
}

bool WorkAhead::may_begin(const FusedCalls& fusion, const TracedCall& call) const {
  const auto is_there = [&](const FusedCalls::SideInput& input) {
    const c10::Storage storage = results_[input.source].watch.storage();
    return storage && is_intact(input.source) &&
           static_cast<int64_t>(storage.nbytes()) == fusion.program.buffers[input.buffer].bytes;
  };
  return fusion.members.front().call.is_same(call) &&
         std::ranges::all_of(fusion.side_inputs, is_there);
}

void WorkAhead::begin(Forecast& forecast, const CallSite& site, Frame& frame) {
  const FusedCalls& fusion = *forecast.fusion;
  for (const auto& [buffer, source] : fusion.side_inputs) {
    pause_watch(source);
    frame.give(buffer, {.storage = results_[source].watch.storage()});
  }
  frame.execute(site.numbers);

  std::vector<Memory> memory(fusion.program.buffers.size());
  for (size_t i = fusion.members.front().buffers.size(); i < memory.size(); ++i) {
    if (fusion.program.buffers[i].home == Buffer::Home::storage)
      memory[i] = frame.memory(static_cast<int>(i));
  }
  pending_ = {.forecast = &forecast,
              .fusion = forecast.fusion,
              .memory = std::move(memory),
              .float_mode = kernels::FloatMode::current()};
}

void WorkAhead::hand_over(const CallPlan& plan, Frame& frame) {
  const std::vector<int>& buffers = pending_->fusion->members[pending_->next_member].buffers;
  // The first time, the call is made as well. That shows up a write in between that no watch
  // sees, if it changes the result in this step.
  const bool is_proven = pending_->forecast->is_proven;
  if (!is_proven) frame.execute({});
  bool agrees = true;
  for (int index = 0; const Buffer& buffer : plan.optimized.buffers) {
    if (buffer.home == Buffer::Home::storage && buffer.escapes) {
      Memory early = std::move(pending_->memory[buffers[index]]);
      if (is_proven) {
        frame.give(index, std::move(early));
      } else if (std::memcmp(early.storage.data(), frame.memory(index).storage.data(),
                             buffer.bytes) != 0) {
        agrees = false;
      }
    }
    ++index;
  }
  calls_served_ += is_proven ? 1 : 0;
  if (!agrees) pending_->forecast->fusion = nullptr;
  if (!agrees || ++pending_->next_member == pending_->fusion->members.size()) drop_pending(agrees);
}

void WorkAhead::drop_pending(bool came_true) {
  if (pending_) pending_->forecast->count(came_true);
  pending_.reset();
}

void WorkAhead::pause_watch(int result) {
  if (result >= 0 && results_[result].watch.stop()) paused_.push_back(result);
}

void WorkAhead::resume_watches() {
  for (const int result : paused_) {
    if (results_[result].watch_until >= trace_.size()) results_[result].watch.start();
  }
}

void WorkAhead::stop_watching(Values arguments) {
  if (results_.empty()) return;
  for_each_tensor(arguments, [&](const at::Tensor& tensor) {
    if (const int result = find_result(tensor); result >= 0) results_[result].watch.stop();
  });
}

void WorkAhead::end_step() {
  if (trace_.empty()) return;
  drop_pending(false);
  for (Result& result : results_) result.watch.stop();
  results_.clear();
  result_in_.clear();
  live_bytes_ = {};
  forecasts_.learn(trace_, path_);
  trace_.clear();
  path_ = 0;
}

}  // namespace fulgur::detail::replay
