#pragma once

#include <functional>
#include <map>
#include <span>
#include <unordered_set>
#include <vector>

#include "sharding/gatherer.h"
#include "sharding/partition.h"

namespace fulgur::detail {

/// Sums gradients into the ranks' shares. A bucket leaves as soon as a backward pass has filled it,
/// and its gradients are freed, so that no rank ever holds them all.
class GradientScatter {
 public:
  /// This rank's shares of one loss's weighted sum, by bucket.
  using Sums = std::map<size_t, torch::Tensor>;

  GradientScatter(Coordinator& coordinator, const Partition& partition, const Gatherer& gatherer);

  void during(const BackwardShare& share, c10::function_ref<void()> pass);
  /// Sends whatever gradients the parameters still hold.
  void send_rest(const BackwardShare& share);

  /// For each parameter, 1 if this rank has sent a gradient of it in the open window.
  std::vector<double> sent_mask(size_t optimizer_idx, Parameters parameters);
  /// The rest are for after a meeting.
  const Sums& sums(size_t optimizer_idx);
  Sums close_window(size_t optimizer_idx);
  /// Puts a saved sum of all ranks into the open window.
  void restore(size_t optimizer_idx, const torch::Tensor& parameter, const torch::Tensor& sum);

 private:
  struct Window {
    Sums sums;
    std::unordered_set<const void*> sent;
  };
  /// By bucket, the positions of the members that are among some parameters.
  using Members = std::map<size_t, std::vector<size_t>, std::greater<>>;

  Members members_among(Parameters parameters) const;
  void send(const BackwardShare& share, size_t bucket_idx, std::span<const size_t> members);
  void serve(const RankRequest& request, const Coordinator::Askers& askers);
  /// Starts to exchange the askers' units if any is on a device. Returns what waits for them.
  std::function<torch::Tensor()> share_units(const Coordinator::Askers& askers,
                                             torch::Device device);
  torch::Tensor& sum_for(size_t optimizer_idx, size_t bucket_idx);
  void finish_arrival();

  Coordinator& coordinator_;
  const Partition& partition_;
  const Gatherer& gatherer_;
  std::map<size_t, Window> windows_;
  torch::Tensor outgoing_;
  DeviceScalar outgoing_unit_ = 1;
  /// One bucket travels while the backward pass goes on.
  std::function<void()> arrival_;
};

}  // namespace fulgur::detail
