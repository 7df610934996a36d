#pragma once

#include <torch/nn/module.h>

#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "core/device_scalar.h"
#include "replay/record/interception.h"
#include "sharding/coordinator.h"

namespace fulgur::detail {

/// Makes batch_norm in a training step use the statistics of all ranks' samples. It replaces the
/// operator and not the layer, so it also serves functional calls and imported models.
class SyncBatchNorm final : private replay::Watcher {
 public:
  SyncBatchNorm(Coordinator& coordinator, torch::nn::Module& module, torch::Device device);
  SyncBatchNorm(const SyncBatchNorm&) = delete;
  SyncBatchNorm& operator=(const SyncBatchNorm&) = delete;
  ~SyncBatchNorm() override;

  /// As in Strategy and BackwardShare.
  void take_turn(double unit, c10::function_ref<void()> passes);
  void backward(const DeviceScalar& unit, const torch::Tensor& counts,
                c10::function_ref<void()> pass);

 private:
  struct Sum;
  struct Layer {
    std::string name;
    std::vector<torch::Tensor> buffers;
  };

  void on_call(const replay::Call& call, c10::function_ref<void()> proceed) override;
  /// Takes the arguments of aten::batch_norm.
  torch::Tensor normalize(replay::Values arguments);
  void find_places();
  /// The layer's place in the module, which tells it from others that a rank may be calling.
  int64_t place_of(const torch::Tensor& weight, const torch::Tensor& running_mean);
  /// Over the ranks that have come to the same point.
  torch::Tensor sum(RankRequest::Kind kind, int64_t subject, const torch::Tensor& values);
  void serve(const RankRequest& request, const Coordinator::Askers& askers);
  /// Warns if a rank calls a layer after it has missed a call of it, which may have been the same.
  void check_pairing(int64_t place, const Coordinator::Askers& askers);
  /// Gives the running statistics of a layer to the ranks that have not called it.
  void end_turn();

  Coordinator& coordinator_;
  torch::nn::Module& module_;
  torch::Device device_;
  SyncBatchNorm* outer_;
  std::unordered_map<const void*, int64_t> places_;
  std::vector<Layer> layers_by_place_;
  /// For each place that only some ranks have come to in this turn, one of those.
  std::map<int64_t, int> missed_;
  /// For each place, the ranks that came to it last in this turn.
  std::map<int64_t, Coordinator::Askers> callers_;
  int64_t sums_served_ = 0;
  torch::Tensor outgoing_;
  DeviceScalar unit_ = 1;
  torch::Tensor counts_;
  bool is_in_instance_norm_ = false;
  bool warned_ = false;
};

}  // namespace fulgur::detail
