#include "data/order.h"

#include <algorithm>

namespace fulgur::detail {

int64_t sharing_ranks(const DataLoaderOptions& options, const PassPlan& plan) {
  return options.shard ? plan.world_size : 1;
}

BatchShare::BatchShare(int64_t total, const DataLoaderOptions& options, const PassPlan& plan) {
  if (plan.batch_numbers) {
    listed_ = *plan.batch_numbers;
    std::erase_if(listed_, [&](int64_t number) { return number >= total; });
    rounds_ = size_ = std::ssize(listed_);
    return;
  }
  step_ = sharing_ranks(options, plan);
  first_ = plan.samples_done + (options.shard ? plan.rank : 0);
  const auto count_from = [&](int64_t first) {
    return first < total ? ((total - first - 1) / step_) + 1 : 0;
  };
  const int64_t all = plan.batches_done + count_from(plan.samples_done);
  rounds_ = plan.limit.apply(all).value_or(all);
  size_ = std::clamp<int64_t>(rounds_ - plan.batches_done, 0, count_from(first_));
}

}  // namespace fulgur::detail
