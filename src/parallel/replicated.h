#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "parallel/reducer.h"
#include "parallel/strategy.h"

namespace fulgur::detail {

/// Data parallelism: every rank has the whole model and a share of the batches, and the gradients
/// are summed over the ranks before each optimizer step.
class ReplicatedStrategy : public Strategy {
 public:
  ReplicatedStrategy(ProcessGroup& group, const Model& model) : group_(group), model_(model) {}

  ProcessGroup& group() const override { return group_; }
  bool splits_data() const override { return true; }

  void broadcast_model(uint64_t& seed) override;
  void check_first_batch(Stage stage, const Source& source,
                         const std::optional<SizedBatch>& first) override;
  std::optional<int64_t> longest_pass(std::optional<int64_t> own) override;

  void backward(const BackwardShare& share, c10::function_ref<void()> pass) override;
  torch::Tensor reduce_gradients(LocalGradients gradients, WindowStatus& status) override;
  /// Buffers follow rank 0; but if any rank was idle, it has missed what batch hooks did to weights
  /// and optimizer options, so all follow the first rank that was not.
  void synchronize(bool was_idle, const WindowStatus& status) override;

  DeviceScalar await_turn(const std::optional<ManualCall>& call, WindowStatus& status,
                          const torch::Tensor& gate, c10::function_ref<void(size_t)> step) override;
  void check_manual_closure() const override;
  void check_same_weights(int64_t global_step) override;

 protected:
  const Model& model() const { return model_; }
  /// Sums the gradients and the status over the ranks, as Reducer::reduce does.
  virtual WindowStatus exchange(const LocalGradients& gradients, const WindowStatus& own);
  /// Whether some rank is about to update without having run the hooks that others have.
  bool some_missed_hooks(const WindowStatus& all) const {
    return all.idle && (all.had_batch || model_.manual_optimization);
  }
  /// Those of the tensors of which every rank has all values.
  virtual std::vector<torch::Tensor> replicated(std::vector<torch::Tensor> tensors) const {
    return tensors;
  }

 private:
  Reducer& reducer(size_t optimizer_idx);
  /// Idle ranks take the optimizers' options from the first that is not, which it returns.
  int broadcast_options(bool is_idle);

  ProcessGroup& group_;
  Model model_;
  std::map<size_t, Reducer> reducers_;
  /// Whether this rank takes part in the present update without a batch.
  bool is_idle_ = false;
  /// Under manual optimization, in this batch.
  bool had_last_turn_ = true;
  std::set<size_t> steps_joined_;
  bool warned_of_order_ = false;
  std::set<Stage> first_batches_checked_;
};

}  // namespace fulgur::detail
