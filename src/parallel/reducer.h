#pragma once

#include <c10/util/FunctionRef.h>

#include <functional>
#include <span>
#include <vector>

#include "core/process_group.h"
#include "parallel/strategy.h"

namespace fulgur::detail {

/// Sums the gradients of one loss over the ranks, in flat buckets that always leave in the same
/// order, so a rank without a batch or with unused parameters takes part like any other.
class Reducer {
 public:
  /// `sends_frozen` is for gradients that may outlast a change of requires_grad.
  Reducer(ProcessGroup& group, torch::Device device, bool sends_frozen)
      : group_(&group), device_(device), sends_frozen_(sends_frozen) {}

  /// Runs the window's last backward pass, and sends each bucket as soon as that has filled it.
  void overlap(const BackwardShare& share, c10::function_ref<void()> backward);
  /// Leaves the sum of `factor` times each rank's gradients, divided by the total weight if
  /// `average`. A parameter that no rank used keeps no gradient. The status travels along.
  WindowStatus reduce(std::span<const torch::Tensor> parameters, const DeviceScalar& factor,
                      const WindowStatus& own, bool average);

 private:
  struct Member {
    torch::Tensor parameter;
    torch::Tensor place{};  ///< Its part of the bucket.
    bool ready = false;
    /// The gradient as it was sent, to notice a change after that.
    const void* sent = nullptr;
    int64_t sent_version = 0;
  };
  struct Bucket {
    size_t first;
    size_t end;
    torch::Tensor flat{};
    std::function<void()> wait{};
  };

  void lay_out(std::span<const torch::Tensor> parameters);
  void make_bucket(size_t first, size_t end, bool is_last);
  void on_gradient(size_t member, const BackwardShare& share);
  void fill(const Bucket& bucket, const DeviceScalar& factor);
  bool changed_since_sent() const;
  /// Sends the rest, waits for all, and returns the summed extras.
  torch::Tensor exchange(const DeviceScalar& factor, const WindowStatus& own);

  ProcessGroup* group_;
  torch::Device device_;
  bool sends_frozen_;
  std::vector<Member> members_;
  std::vector<Bucket> buckets_;
  size_t buckets_sent_ = 0;
  torch::Tensor extras_;  ///< On the host: the status, a flag to start over, and a mask of use.
};

}  // namespace fulgur::detail
