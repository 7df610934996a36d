#include "sharding/coordinated_strategy.h"

#include <c10/core/AutogradState.h>

#include <utility>

namespace fulgur::detail {

CoordinatedStrategy::CoordinatedStrategy(std::unique_ptr<Coordinator> coordinator,
                                         const Model& model, const ShardingSettings& settings)
    : ReplicatedStrategy(*coordinator, model),
      coordinator_(std::move(coordinator)),
      had_autograd_threads_(c10::AutogradState::get_tls_state().get_multithreading_enabled()) {
  if (settings.sync_batchnorm) batch_norm_.emplace(*coordinator_, model.module, model.device);
  // Only this thread takes part in the votes, and a GPU's backward pass would run on another.
  c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
}

CoordinatedStrategy::~CoordinatedStrategy() {
  c10::AutogradState::get_tls_state().set_multithreading_enabled(had_autograd_threads_);
}

void CoordinatedStrategy::take_turn(double unit, c10::function_ref<void()> passes) {
  batch_norm_ ? batch_norm_->take_turn(unit, passes) : passes();
}

void CoordinatedStrategy::backward(const BackwardShare& share, c10::function_ref<void()> pass) {
  batch_norm_ ? batch_norm_->backward(share.unit, share.counts, pass) : pass();
}

WindowStatus CoordinatedStrategy::exchange(const LocalGradients& gradients,
                                           const WindowStatus& own) {
  coordinator_->meet();
  return ReplicatedStrategy::exchange(gradients, own);
}

}  // namespace fulgur::detail
