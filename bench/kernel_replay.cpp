// The floor under every loop: a step's kernels without autograd, modules, views or batching. Each
// call still pays for one dispatch and for allocating its result. Replaying them, unlike summing a
// profile, adds no cost of measuring to operators that take a microsecond.
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/record_function.h>
#include <malloc.h>

#include <limits>

#include "loops.h"

namespace bench {

namespace {

struct Call {
  c10::OperatorHandle op;
  torch::jit::Stack arguments;
};

// RecordFunction takes plain functions, so their state cannot be captured.
std::vector<Call> calls;
int depth_in_kernel = 0;

bool only_calls_others(const c10::OperatorHandle& op) {
  return op.hasKernelForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd) &&
         !op.hasKernelForDispatchKey(c10::DispatchKey::CPU);
}

bool is_view(const c10::FunctionSchema& schema) {
  return schema.hasAnyAliasInfo() && !schema.is_mutable();
}

std::unique_ptr<at::ObserverContext> enter(const at::RecordFunction& function) {
  if (depth_in_kernel > 0) {
    ++depth_in_kernel;
  } else if (const auto name = function.operator_name()) {
    const c10::OperatorHandle op = c10::Dispatcher::singleton().findOp(*name).value();
    if (only_calls_others(op)) return nullptr;
    depth_in_kernel = 1;
    if (is_view(op.schema())) return nullptr;
    const auto inputs = function.inputs();
    calls.push_back({.op = op, .arguments = torch::jit::Stack(inputs.begin(), inputs.end())});
  }
  return nullptr;
}

void leave(const at::RecordFunction& /*function*/, at::ObserverContext* /*context*/) {
  if (depth_in_kernel > 0) --depth_in_kernel;
}

std::vector<Call> record(const Job& job, int64_t steps) {
  StepTimer timer{.total_steps = steps};
  const auto handle = at::addThreadLocalCallback(at::RecordFunctionCallback(enter, leave)
                                                     .needsInputs(true)
                                                     .scopes({at::RecordScope::FUNCTION}));
  train_hand_tuned(job, timer);
  at::removeCallback(handle);
  return std::exchange(calls, {});
}

}  // namespace

void replay_kernels(const Job& job, StepTimer& timer) {
  // Freed memory stays with the process, or page faults would count as the kernels' time.
  mallopt(M_MMAP_MAX, 0);
  mallopt(M_TRIM_THRESHOLD, std::numeric_limits<int>::max());

  // What a run of two steps has beyond a run of one is a step without the set-up.
  const auto set_up_and_first_step = std::ssize(record(job, 1));
  std::vector<Call> step = record(job, 2);
  step.erase(step.begin(), step.begin() + set_up_and_first_step);
  TORCH_CHECK(!step.empty(), "no kernel was recorded");

  const at::NoGradGuard no_grad;
  const at::AutoDispatchBelowADInplaceOrView no_autograd;
  torch::jit::Stack stack;
  while (!timer.done()) {
    timer.tick();
    for (const Call& call : step) {
      stack = call.arguments;
      call.op.callBoxed(stack);
    }
  }
}

}  // namespace bench
