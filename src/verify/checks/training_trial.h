#pragma once

#include <optional>
#include <string>
#include <vector>

#include "fulgur/verify/report.h"
#include "verify/sandbox/sandbox.h"
#include "verify/sandbox/trial_batch.h"
#include "verify/tracing/trace.h"

namespace fulgur::detail {

/// What a few steps of training did to one parameter.
struct ParameterRecord {
  std::string name;
  torch::Tensor tensor;
  bool trainable = false;
  bool declared_frozen = false;
  std::vector<size_t> optimizers{};
  std::vector<float> first_values{};  ///< A few, from before any step.

  bool used = false;          ///< By any operator.
  bool reached = false;       ///< By a loss's graph.
  bool has_gradient = false;  ///< Other than zero.
  bool stepped = false;       ///< With such a gradient.
  bool changed = false;
  bool stalled = false;  ///< Its learning rate is zero, and nothing was seen to raise it.

  /// A bias can cancel out exactly, before a normalisation, a softmax or a difference.
  bool may_cancel_out() const { return reached && tensor.dim() < 2; }
};

struct TrainingRecord {
  std::vector<ParameterRecord> parameters;
  Trace first_step{};                       ///< In the modes that training has.
  std::vector<std::string> unregistered{};  ///< The shapes of trainable tensors that nobody owns.
  std::vector<bool> optimizer_had_loss{};
  bool had_loss = false;
  bool loss_is_zero = true;
  bool branches = false;        ///< Other batches or other luck may use other layers.
  bool misses_loaders = false;  ///< As in TrialBatch.
  bool narrow_layer_is_dead = false;
  std::optional<std::string> later_error{};
  Finding finite{Check::finite, Verdict::skipped};
};

/// Trains for one step, or for a few while parameters have yet to show that they learn: those
/// behind a layer that starts at zero, or whose turn comes only every so often. An exception of the
/// first step goes through. `asks_hooks` lets the module's hooks show that they raise a rate of
/// zero.
TrainingRecord try_training(Sandbox& sandbox, const TrialBatch& trial, const VerifyOptions& options,
                            bool asks_hooks);

}  // namespace fulgur::detail
