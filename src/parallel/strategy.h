#pragma once

#include <c10/util/FunctionRef.h>
#include <torch/nn/module.h>

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "core/process_group.h"
#include "data/source.h"
#include "optim/managed_optimizer.h"
#include "parallel/window_status.h"

namespace fulgur::detail {

class CheckpointFile;

/// What the parameters of one loss's optimizers hold on this rank when a window closes.
struct LocalGradients {
  size_t optimizer_idx = 0;  ///< The first of them.
  Parameters parameters{};
  DeviceScalar unit = 1;  ///< Times this, they are the weighted sum over this rank's batches.
  bool average = true;  ///< Whether the sum is to be divided by the total weight, if there is any.
  torch::Tensor loss{};
};

/// What one backward pass is to the strategy.
struct BackwardShare {
  size_t optimizer_idx = 0;
  Parameters parameters{};  ///< None under manual optimization.
  DeviceScalar unit = 1;    ///< As in LocalGradients.
  bool closes_window = false;
  torch::Tensor counts{};  ///< A flag on the device, without which the pass adds only zeros.
  /// Set if the gradients are unfinished while the pass runs, as when they carry the loss scale.
  std::function<void(Parameters, c10::function_ref<void()>)> finish_early{};

  /// During the pass, runs `use` while these parameters hold their true gradients so far.
  void with_gradients_of(Parameters some, c10::function_ref<void()> use) const {
    finish_early ? finish_early(some, use) : use();
  }
};

/// A call of Step::backward or Step::optimizer_step.
struct ManualCall {
  size_t optimizer_idx = 0;
  bool is_step = false;
  DeviceScalar weight = 1;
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
    torch::Device device = at::kCPU;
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

  /// Runs one optimizer's forward and backward passes on a batch, or all of a manual step. `unit`
  /// is for backward passes that the step makes by itself.
  virtual void take_turn(double /*unit*/, c10::function_ref<void()> passes) { passes(); }
  /// Runs a backward pass, during which gradients may already be sent.
  virtual void backward(const BackwardShare& /*share*/, c10::function_ref<void()> pass) { pass(); }
  /// Turns the gradients into those of one big batch on all ranks, and `status` into the job's.
  /// Returns that batch's loss, which is undefined if no rank had one.
  virtual torch::Tensor reduce_gradients(LocalGradients gradients, WindowStatus& status) = 0;
  /// Returns `check`, which looks for values in the reduced gradients that are not finite.
  virtual bool check_gradients(Parameters /*parameters*/, c10::function_ref<bool()> check) {
    return check();
  }
  virtual void clip(Parameters parameters, const Clipping& clipping) {
    clip_gradients(parameters, clipping);
  }
  virtual void clip_with_step(ManagedOptimizer& optimizer) { optimizer.clip_with_step(); }
  /// Runs `step`, which applies the optimizer's reduced gradients.
  virtual void update(ManagedOptimizer& /*optimizer*/, c10::function_ref<void()> step) { step(); }
  /// After a window's step and its hooks, which a rank that `was_idle` has missed.
  virtual void synchronize(bool was_idle, const WindowStatus& status) = 0;

  /// Under manual optimization the ranks' calls may differ, as one can skip its batch or have none.
  /// This joins the others' optimizer steps, by `step`, until it is the turn of `call`, and returns
  /// the total weight behind that. With no call it waits for all to finish. It updates `status`,
  /// and before a backward pass shuts the guard's `gate`, if there is one, where any rank's is
  /// shut.
  virtual DeviceScalar await_turn(const std::optional<ManualCall>& call, WindowStatus& status,
                                  const torch::Tensor& gate,
                                  c10::function_ref<void(size_t optimizer_idx)> step) = 0;
  /// Throws if Step::optimizer_step cannot take a closure.
  virtual void check_manual_closure() const = 0;
  /// Throws if the weights differ between the ranks, as after a step that bypassed Fulgur.
  virtual void check_same_weights(int64_t global_step) = 0;

  // The rest does nothing unless the strategy shards.

  virtual bool is_sharded() const { return false; }
  virtual bool shards_parameters() const { return false; }
  /// Leaves each rank with its slices of those parameters, on the device.
  virtual void shard_parameters() {}
  /// Once the optimizers are made.
  virtual void shard_optimizers() {}
  /// At the orderly end of a run, so that the module is whole.
  virtual void unshard() {}
  /// Lets one rank try things on the whole model. `trial` must leave the weights as they were.
  virtual void with_whole_model(c10::function_ref<void()> trial) { trial(); }
  /// Moves what only this rank has of a checkpoint's state into its section `own_shard`.
  virtual State extract_shard(State state) { return state; }
  /// The section "optimizers", with this rank's share of the parameters' state.
  virtual State read_optimizers(const CheckpointFile& file);
  /// In an open window, the gradients that have left their parameters already, by their place.
  virtual State save_summed_gradients(size_t /*optimizer_idx*/, Parameters /*parameters*/) {
    return {};
  }
  virtual void load_summed_gradients(size_t /*optimizer_idx*/, Parameters /*parameters*/,
                                     const State& /*sums*/) {}
};

}  // namespace fulgur::detail
