#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "fulgur/core/state.h"
#include "optim/gradients.h"

namespace fulgur::detail {

/// One optimizer's share of an accumulation window. The total weight is known only at the end, so
/// each batch is weighed against the first and the sum is divided once. A lone batch is thus never
/// scaled.
class GradientAccumulator {
 public:
  explicit GradientAccumulator(bool averages) : averages_(averages) {}

  /// True if the window was not open yet.
  bool open() { return !std::exchange(opened_, true); }
  /// Counts a batch, and returns the factor for its backward pass.
  DeviceScalar add_batch(const DeviceScalar& weight);
  /// Only the latest loss is kept.
  void keep_loss(torch::Tensor loss, bool closes_window);
  /// Sets the gradients aside while other optimizers, which may share the parameters, have their
  /// turn; the next call brings them back.
  void swap_gradients(Parameters parameters);
  /// Empties the window, and returns its latest loss, which is undefined if no batch had one.
  torch::Tensor close();

  /// An open window, between two batches. Gradients are known by their place in `parameters`.
  State save(Parameters parameters) const;
  /// Adds a saved window to this one, while the gradients are in the parameters.
  /// `device` is set where weights may stay on it.
  void absorb(const State& saved, Parameters parameters, std::optional<torch::Device> device);
  /// Adds saved gradients with that unit to those of a window that has a batch.
  void add_gradients(const State& gradients, double unit, Parameters parameters) const;

  bool averages() const { return averages_; }
  const DeviceScalar& total_weight() const { return total_weight_; }
  /// What the gradients must be multiplied by to give the weighted sum over the batches.
  DeviceScalar unit() const { return averages_ ? first_weight_ : 1; }

 private:
  /// Both are in one place, so that a checkpoint can say which.
  void move_weights_to(torch::Device device);

  bool averages_;
  bool opened_ = false;
  DeviceScalar first_weight_ = 0;  ///< The first that is not 0.
  DeviceScalar total_weight_ = 0;
  torch::Tensor loss_;
  std::vector<torch::Tensor> set_aside_;
};

}  // namespace fulgur::detail
