#pragma once

#include <c10/util/FunctionRef.h>
#include <torch/nn/module.h>

#include <memory>
#include <optional>
#include <vector>

#include "core/process_group.h"
#include "data/source.h"
#include "optim/managed_optimizer.h"
#include "parallel/window_status.h"

namespace fulgur::detail {

/// What the parameters of one loss's optimizers hold on this rank when a window closes.
struct LocalGradients {
  size_t optimizer_idx = 0;  ///< The first of them.
  Parameters parameters{};
  double unit = 1;      ///< Times this, they are the weighted sum over this rank's batches.
  bool average = true;  ///< Whether the sum is to be divided by the total weight, if there is any.
  torch::Tensor loss{};
};

/// A call of Step::backward or Step::optimizer_step.
struct ManualCall {
  size_t optimizer_idx = 0;
  bool is_step = false;
  double weight = 1;
};

/// How the ranks of a job share the training of one model. The step and the loop make the same
/// calls whatever their number, and every rank must make them in the same order.
class Strategy {
 public:
  /// What a strategy works on. The optimizers are made after it.
  struct Model {
    torch::nn::Module& module;
    std::vector<ManagedOptimizer>& optimizers;
    bool manual_optimization = false;
    bool defers_reads = false;
  };

  /// Local for a group of one, and replicated otherwise.
  static std::unique_ptr<Strategy> make(ProcessGroup& group, const Model& model);
  virtual ~Strategy() = default;

  virtual ProcessGroup& group() const = 0;
  /// Whether other ranks may have batches when this one has none.
  virtual bool splits_data() const = 0;

  /// Gives every rank rank 0's weights, buffers and loader seed, once it has checked that they fit.
  virtual void broadcast_model(uint64_t& seed) = 0;
  /// Warns if the ranks' streams begin with the same batch, once for each stage.
  virtual void check_first_batch(Stage stage, const Source& source,
                                 const std::optional<SizedBatch>& first) = 0;
  /// The steps of an epoch, from this rank's: a loader with shard = false may have fewer.
  virtual std::optional<int64_t> longest_pass(std::optional<int64_t> own) = 0;

  /// Runs a window's last backward pass, during which gradients may already be sent.
  virtual void final_backward(size_t optimizer_idx, Parameters parameters, double unit,
                              c10::function_ref<void()> pass) = 0;
  /// Turns the gradients into those of one big batch on all ranks, and `status` into the job's.
  /// Returns that batch's loss, which is undefined if no rank had one.
  virtual torch::Tensor reduce_gradients(LocalGradients gradients, WindowStatus& status) = 0;
  /// After a window's step and its hooks, which a rank that `was_idle` has missed.
  virtual void synchronize(bool was_idle, const WindowStatus& status) = 0;

  /// Under manual optimization the ranks' calls may differ, as one can skip its batch or have none.
  /// This joins the others' optimizer steps, by `step`, until it is the turn of `call`, and returns
  /// the total weight behind that. With no call it waits for all to finish. It updates `status`.
  virtual double await_turn(std::optional<ManualCall> call, WindowStatus& status,
                            c10::function_ref<void(size_t optimizer_idx)> step) = 0;
  /// Throws if Step::optimizer_step cannot take a closure.
  virtual void check_manual_closure() const = 0;
  /// Throws if the weights differ between the ranks, as after a step that bypassed Fulgur.
  virtual void check_same_weights(int64_t global_step) = 0;
};

}  // namespace fulgur::detail
