#pragma once

#include <string>

#include "fulgur/core/state.h"
#include "fulgur/hooks/events.h"

namespace fulgur {

/// The hooks of Module and Callback. The module's hook runs first, then the callbacks' hooks in the
/// order they were added.
class Hooks : public Stateful {
 public:
  /// Called first in every run, before optimizers are created and before any state is restored.
  virtual void setup(Context& /*context*/) {}
  /// Called last in every run, even after an exception.
  virtual void teardown(Context& /*context*/) {}
  virtual void on_exception(Failure& /*failure*/) {}
  /// Called after each batch and each epoch, once all values are logged. Not called during sanity
  /// validation.
  virtual void on_metrics(MetricsReady& /*ready*/) {}

  virtual void on_fit_start(Context& /*context*/) {}
  virtual void on_fit_end(Context& /*context*/) {}
  virtual void on_sanity_check_start(Context& /*context*/) {}
  virtual void on_sanity_check_end(Context& /*context*/) {}

  virtual void on_train_start(Context& /*context*/) {}
  virtual void on_train_epoch_start(Context& context);
  virtual void on_train_batch_start(BatchContext& /*batch*/) {}
  virtual void on_before_zero_grad(OptimizerStep& /*step*/) {}
  virtual void on_before_backward(Backward& /*backward*/) {}
  virtual void on_after_backward(Backward& /*backward*/) {}
  /// The gradients are accumulated over the whole window, and not yet clipped. They are finite,
  /// except on a GPU in a step that will be skipped.
  virtual void on_before_optimizer_step(OptimizerStep& /*step*/) {}
  virtual void on_train_batch_end(BatchEnd& /*end*/) {}
  virtual void on_train_epoch_end(EpochEnd& /*end*/) {}
  virtual void on_before_stop(Stopping& /*stopping*/) {}
  virtual void on_train_end(Context& /*context*/) {}

  virtual void on_validation_start(Context& /*context*/) {}
  virtual void on_validation_epoch_start(Context& /*context*/) {}
  virtual void on_validation_batch_start(BatchContext& /*batch*/) {}
  virtual void on_validation_batch_end(BatchEnd& /*end*/) {}
  virtual void on_validation_epoch_end(EpochEnd& /*end*/) {}
  virtual void on_validation_end(Context& /*context*/) {}

  virtual void on_test_start(Context& /*context*/) {}
  virtual void on_test_epoch_start(Context& /*context*/) {}
  virtual void on_test_batch_start(BatchContext& /*batch*/) {}
  virtual void on_test_batch_end(BatchEnd& /*end*/) {}
  virtual void on_test_epoch_end(EpochEnd& /*end*/) {}
  virtual void on_test_end(Context& /*context*/) {}

  virtual void on_predict_start(Context& /*context*/) {}
  virtual void on_predict_epoch_start(Context& /*context*/) {}
  virtual void on_predict_batch_start(BatchContext& /*batch*/) {}
  virtual void on_predict_batch_end(BatchEnd& /*end*/) {}
  virtual void on_predict_epoch_end(EpochEnd& /*end*/) {}
  virtual void on_predict_end(Context& /*context*/) {}
};

/// A reusable set of hooks that works with any module.
class Callback : public Hooks {
 public:
  /// The key of its state in checkpoints; by default, the class name. Override it to keep the state
  /// when the class is renamed, or to distinguish two callbacks of the same class.
  virtual std::string state_key() const;
};

}  // namespace fulgur
