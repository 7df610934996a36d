#pragma once

#include <map>
#include <utility>
#include <vector>

#include "fulgur/core/tree.h"

namespace fulgur::detail {

/// move_towards for many weights. On a GPU the launches grow with their size, not their number.
class AverageUpdate {
 public:
  explicit AverageUpdate(double share) : share_(share) {}
  /// For a share that only the device knows.
  explicit AverageUpdate(torch::Tensor share) : device_share_(std::move(share)) {}

  void add(const torch::Tensor& average, const torch::Tensor& weight);
  /// Moves those that add() has held back.
  void flush();

 private:
  /// Weights of one type that are held back.
  struct Joined {
    std::vector<torch::Tensor> averages;
    std::vector<torch::Tensor> weights;
    int64_t elements = 0;
  };

  void move(torch::Tensor average, const torch::Tensor& weight) const;
  void move(const Joined& joined) const;

  double share_ = 0;
  torch::Tensor device_share_;
  std::map<at::ScalarType, Joined> held_;
};

}  // namespace fulgur::detail
