// An adapted weight keeps its base values. It, and each view or copy of it, is marked with what the
// adapter adds, and with a dispatch key that sends its operators to interception.cpp.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "adapters/adapter.h"

namespace fulgur::detail {

/// It lies above autograd, autocast and replay. Of such keys it is the only one that stays on a
/// tensor through set_data, and so through Module::to, and that LibTorch copies to no other tensor.
constexpr c10::DispatchKey adapter_key = c10::DispatchKey::PythonTLSSnapshot;

struct AdapterMark {
  /// How a matrix that is the weight, its transpose or a range of its outputs maps to the weight.
  struct Orientation {
    int64_t input_axis = 1;
    int64_t first_output = 0;
  };

  std::shared_ptr<Adapter> adapter;  ///< The first, if the tensor joins several weights.
  /// Computes what is to be added to the tensor's values.
  std::function<torch::Tensor()> delta;
  std::optional<Orientation> orientation{};
  bool is_copy = false;
};

using SharedMark = std::shared_ptr<const AdapterMark>;

/// Marks the adapter's weight while it lives.
class WeightMark {
 public:
  explicit WeightMark(const std::shared_ptr<Adapter>& adapter);
  WeightMark(const WeightMark&) = delete;
  WeightMark& operator=(const WeightMark&) = delete;
  ~WeightMark();

 private:
  torch::Tensor weight_;
};

/// Marks a new view or copy of a marked tensor.
void set_mark(const torch::Tensor& tensor, AdapterMark mark);
/// For a copy whose values are replaced.
void clear_mark(const torch::Tensor& tensor);

/// Null if it has none.
SharedMark mark_of(const torch::Tensor& tensor);

/// An unmarked tensor with the same memory, through which gradients reach the marked one.
torch::Tensor without_mark(const torch::Tensor& tensor);

}  // namespace fulgur::detail
