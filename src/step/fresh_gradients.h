#pragma once

#include <unordered_map>
#include <vector>

#include "optim/gradients.h"

namespace fulgur::detail {

/// Spans a backward pass, and keeps its gradients apart from those that were accumulated before,
/// so that they can be worked on all at once and without a look from the host.
class FreshGradients {
 public:
  explicit FreshGradients(Parameters parameters) { set_aside(parameters); }
  FreshGradients(const FreshGradients&) = delete;
  FreshGradients& operator=(const FreshGradients&) = delete;
  /// Without accumulate(), the pass is lost.
  ~FreshGradients();

  /// Takes what these parameters have accumulated out of the pass's way.
  void set_aside(Parameters parameters);
  /// Adds the fresh gradients of those that were set aside to their earlier ones, and returns these
  /// parameters. If `counts`, a flag on the device, is false, it adds zeros whatever they hold.
  std::vector<torch::Tensor> accumulate(Parameters parameters, const torch::Tensor& counts);

 private:
  struct Earlier {
    torch::Tensor parameter;
    torch::Tensor gradient;
  };

  std::unordered_map<const void*, Earlier> earlier_;
};

/// Into new tensors, since autograd may have given two parameters views of the same memory.
void divide_fresh_gradients(Parameters parameters, const torch::Tensor& divisor);

}  // namespace fulgur::detail
