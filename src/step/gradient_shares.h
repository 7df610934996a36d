#pragma once

#include <optional>
#include <span>
#include <vector>

#include "step/optimizer_set.h"

namespace fulgur::detail {

/// Under manual optimization, what this rank's gradients count for in those of all ranks.
///
/// Inside a step they have the scale of the rank's own batch, so that Step::backward,
/// loss.backward() and a term that is added by hand all agree. Between batches they are multiplied
/// by the share, so that the ranks' gradients add up. In one process every share is 1.
class GradientShares {
 public:
  /// An `index` is the first of one of the sets.
  explicit GradientShares(std::span<OptimizerSet> sets)
      : sets_(sets), entries_(sets.empty() ? 0 : sets.back().first() + 1) {}

  /// Takes this rank's share of the batch's samples.
  void begin_batch(double share);
  /// The share of `own` in the ranks' `total` weight. If that is 0, it is the batch's.
  DeviceScalar share_in(const DeviceScalar& own, const DeviceScalar& total) const;
  /// The factor for a backward pass whose loss has this share.
  DeviceScalar backward_scale(size_t index, const DeviceScalar& share);
  /// The factor for the gradients of an optimizer that steps now. A rank that only joins the
  /// others' step has no `share` in it.
  DeviceScalar take(size_t index, const std::optional<DeviceScalar>& share);
  void end_batch();

  /// Remembers the gradients' norm, if they are only a part of the whole.
  void note_norm(size_t index);
  /// Warns once if the norm has fallen since, as it does when each rank clips its own part.
  void warn_if_clipped(size_t index);

 private:
  struct Entry {
    DeviceScalar share = 0;   ///< Open, and 0, until a call has named the loss's weight.
    torch::Tensor carried{};  ///< One gradient from earlier batches, to notice a zero_grad.
    std::optional<double> norm{};
  };

  /// The share of the present gradients, which becomes `share` if it was open.
  DeviceScalar settle(size_t index, const DeviceScalar& share);

  Parameters parameters_of(size_t index) const;

  std::span<OptimizerSet> sets_;
  std::vector<Entry> entries_;
  double batch_share_ = 1;
  bool warned_ = false;
};

}  // namespace fulgur::detail
