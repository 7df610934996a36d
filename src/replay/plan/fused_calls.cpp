#include "replay/plan/fused_calls.h"

#include <algorithm>
#include <map>

#include "replay/passes/passes.h"

namespace fulgur::detail::replay {

namespace {

/// It must do nothing that could be seen before it is called, and take only what can be watched.
bool may_be_made_early(const TracedCall& call) {
  const Program& program = call.plan->optimized;
  const auto changes_input = [&](const Operand& operand) {
    return operand.written && program.buffers[operand.buffer].home == Buffer::Home::given;
  };
  return call.plan->number_arguments.empty() && !call.sources.empty() &&
         std::ranges::min(call.sources) >= 0 &&
         std::ranges::none_of(program.instructions, [&](const Instruction& instruction) {
           return std::ranges::any_of(instruction.operands, changes_input);
         });
}

int64_t result_bytes(const CallPlan& plan) {
  int64_t bytes = 0;
  for (const int buffer : plan.large_results) bytes += plan.optimized.buffers[buffer].bytes;
  return bytes;
}

class Joiner {
 public:
  void add(const TracedCall& call) {
    const CallPlan& plan = *call.plan;
    std::vector<int> buffers(plan.optimized.buffers.size(), -1);
    for (size_t i = 0; i < plan.inputs.size(); ++i) {
      if (const auto found = buffer_of_.find(call.sources[i]); found != buffer_of_.end())
        buffers[plan.inputs[i].operand.buffer] = found->second;
    }
    append(fused.program, plan.optimized, buffers);
    for (size_t i = 0; i < plan.inputs.size(); ++i) {
      const int source = call.sources[i];
      const int buffer = buffers[plan.inputs[i].operand.buffer];
      if (source >= 0 && buffer_of_.emplace(source, buffer).second && !fused.members.empty())
        fused.side_inputs.push_back({.buffer = buffer, .source = source});
    }
    for (int result = call.first_result; const int buffer : plan.large_results)
      buffer_of_[result++] = buffers[buffer];
    fused.members.push_back({.call = call, .buffers = std::move(buffers)});
  }

  FusedCalls fused;

 private:
  std::map<int, int> buffer_of_;
};

}  // namespace

std::shared_ptr<const FusedCalls> fuse_calls(std::span<const TracedCall> calls,
                                             int64_t most_bytes) {
  if (std::ranges::count(calls.front().sources, TracedCall::shifted) > 0) return nullptr;
  Joiner joined;
  joined.add(calls.front());
  const auto length = static_cast<int>(joined.fused.program.instructions.size());
  int64_t bytes = calls.front().live_bytes;
  for (const TracedCall& call : calls.subspan(1)) {
    bytes += result_bytes(*call.plan);
    if (bytes > most_bytes || !may_be_made_early(call)) break;
    Joiner longer = joined;
    longer.add(call);
    fuse_kernels(longer.fused.program, length);
    // Only what can be fused is sure to draw no random numbers and to raise no error.
    if (std::ssize(longer.fused.program.instructions) > length) break;
    joined = std::move(longer);
  }
  if (joined.fused.members.size() == 1) return nullptr;
  plan_memory(joined.fused.program);
  return std::make_shared<const FusedCalls>(std::move(joined.fused));
}

}  // namespace fulgur::detail::replay
