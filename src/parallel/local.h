#pragma once

#include <optional>
#include <utility>

#include "parallel/strategy.h"

namespace fulgur::detail {

/// One process, which has all of the model and all of the data.
class LocalStrategy final : public Strategy {
 public:
  explicit LocalStrategy(ProcessGroup& group) : group_(group) {}

  ProcessGroup& group() const override { return group_; }
  bool splits_data() const override { return false; }

  void broadcast_model(uint64_t& /*seed*/) override {}
  void check_first_batch(Stage /*stage*/, const Source& /*source*/,
                         const std::optional<SizedBatch>& /*first*/) override {}
  std::optional<int64_t> longest_pass(std::optional<int64_t> own) override { return own; }

  torch::Tensor reduce_gradients(LocalGradients gradients, WindowStatus& status) override {
    if (gradients.average)
      divide_gradients(gradients.parameters, ratio(status.weight, gradients.unit));
    return std::move(gradients.loss);
  }
  void synchronize(bool /*was_idle*/, const WindowStatus& /*status*/) override {}

  DeviceScalar await_turn(const std::optional<ManualCall>& call, WindowStatus& /*status*/,
                          const torch::Tensor& /*gate*/,
                          c10::function_ref<void(size_t)> /*step*/) override {
    return call ? call->weight : 0;
  }
  void check_manual_closure() const override {}
  void check_same_weights(int64_t /*global_step*/) override {}

 private:
  ProcessGroup& group_;
};

}  // namespace fulgur::detail
