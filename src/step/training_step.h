#pragma once

#include <optional>
#include <span>
#include <vector>

#include "step/accumulator.h"
#include "step/forward.h"
#include "step/manual_optimization.h"

namespace fulgur::detail {

struct TrainingStepOptions {
  NonFinite on_non_finite = NonFinite::error;
  int64_t batches_per_window = 1;
  StepProbe* probe = nullptr;
};

/// Turns the batches of one accumulation window after another into optimizer steps.
class TrainingStep {
 public:
  TrainingStep(Run& run, const TrainingStepOptions& options);
  TrainingStep(const TrainingStep&) = delete;
  TrainingStep& operator=(const TrainingStep&) = delete;

  /// A loss's output has the index of its first optimizer.
  size_t outputs_per_batch() const { return manual_ ? 1 : accumulators_.size(); }
  /// Once the pass is open, and LoopProgress has its length.
  void begin_pass();
  void begin_window() { guard_.begin_window(); }
  /// Given `closing`, this is the window's last batch: the optimizers step before this returns.
  void run(const BatchInfo& batch, WindowStatus* closing, std::span<Output> outputs);
  /// For a window whose data ended without notice, perhaps before its first batch.
  void close_window(WindowStatus& status);
  void abandon_window() { guard_.abandon_window(); }
  /// A window that is open, between two of its batches.
  State save_window();
  /// In place of begin_window, once for each saved rank that this one takes over.
  void load_window(const State& window);
  /// The gradients of an open window that a sharding strategy holds. All ranks take part.
  State save_summed_gradients();
  /// After load_window, under any strategy.
  void load_summed_gradients(const State& sums);
  /// Reads what the device has decided, and throws what has yet to be reported.
  void settle();
  void end_run() const { optimization_.warn_if_never_stepped(); }

 private:
  void run_optimizers(const BatchInfo& batch, WindowStatus* closing, std::span<Output> outputs);
  void end_window();
  void begin_turn(OptimizerSet& set);
  void switch_gradients(OptimizerSet& set);
  /// `repeat` makes the forward and backward passes again, for optimizers such as LBFGS.
  void update(OptimizerSet& set, WindowStatus& status, c10::function_ref<void()> repeat);
  /// Closes the optimizer's window, and returns its loss, which is undefined if no batch had one.
  torch::Tensor reduce_gradients(size_t index, WindowStatus& status);

  Run& run_;
  int64_t batches_per_window_;
  bool has_loaded_window_ = false;
  FiniteGuard guard_;
  Optimization optimization_;
  std::optional<ManualOptimization> manual_;
  std::span<OptimizerSet> turns_;                  ///< None under manual optimization.
  std::vector<GradientAccumulator> accumulators_;  ///< By the index of a turn's first optimizer.
};

}  // namespace fulgur::detail
