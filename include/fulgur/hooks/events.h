#pragma once

#include <exception>
#include <span>
#include <vector>

#include "fulgur/hooks/context.h"
#include "fulgur/hooks/outcome.h"

namespace fulgur {

class BatchEnd : public BatchContext {
 public:
  BatchEnd(detail::Run& run, const detail::BatchInfo& batch, std::span<const Output> outputs);
  /// What the step gave, after `*_step_end`, detached and unscaled.
  const Output& output(size_t optimizer_idx = 0) const;

 private:
  std::span<const Output> outputs_;
};

class EpochEnd : public Context {
 public:
  /// `outputs` is null if they were not kept.
  EpochEnd(detail::Run& run, const std::vector<std::vector<Output>>* outputs);
  /// One output per batch. `index` is the optimizer in training, the loader in evaluation.
  const std::vector<Output>& outputs(size_t index = 0) const;

 private:
  const std::vector<std::vector<Output>>* outputs_;
};

class Backward final : public BatchContext {
 public:
  Backward(detail::Run& run, const detail::BatchInfo& batch, const torch::Tensor& loss,
           size_t optimizer_idx);
  /// The loss as the step gave it, unscaled.
  const torch::Tensor& loss() const { return loss_; }
  size_t optimizer_idx() const { return optimizer_idx_; }

 private:
  const torch::Tensor& loss_;
  size_t optimizer_idx_;
};

class OptimizerStep final : public Context {
 public:
  OptimizerStep(detail::Run& run, size_t optimizer_idx);
  size_t optimizer_idx() const { return optimizer_idx_; }

 private:
  size_t optimizer_idx_;
};

/// Sent after every other hook has logged. It can request a stop or a save; its log throws.
class MetricsReady : public Context {
 public:
  MetricsReady(detail::Run& run, bool ends_epoch);

  /// True after an epoch of stage(), false after a batch.
  bool ends_epoch() const { return ends_epoch_; }
  /// The values that are new since an epoch of any stage last ended: what a monitor acts on.
  Metrics fresh() const;
  /// Whether training and validation have each finished an epoch, so that a name which has not
  /// been seen by now is probably misspelt.
  bool all_loops_ran() const;

 private:
  bool ends_epoch_;
};

/// Sent at the last safe point of a `fit`. A checkpoint requested here resumes exactly.
class Stopping final : public Context {
 public:
  Stopping(detail::Run& run, StopReason reason);

  StopReason reason() const { return reason_; }
  /// Whether validation and the epoch's end will follow, for an epoch that is left unfinished.
  bool wraps_up() const;

 private:
  StopReason reason_;
};

class Failure final : public Context {
 public:
  Failure(detail::Run& run, std::exception_ptr exception);
  /// What ended the run; it goes on to the caller after the hooks.
  std::exception_ptr exception() const { return exception_; }

 private:
  std::exception_ptr exception_;
};

}  // namespace fulgur
