#pragma once

#include <string>
#include <utility>
#include <vector>

#include "fulgur/hooks/outcome.h"
#include "hooks/run.h"

namespace fulgur::detail {

/// Keeps NaN and infinity away from the weights, one accumulation window at a time.
class FiniteGuard {
 public:
  FiniteGuard(Run& run, NonFinite policy) : run_(run), policy_(policy) {}

  void begin_window();
  /// Each is false once the window is dropped, and throws under NonFinite::error.
  bool accepts(const torch::Tensor& loss);
  bool accepts(Parameters parameters);
  /// Undoes what a dropped window did to buffers and to the epoch's sums.
  void end_window();

 private:
  void reject(const std::string& cause);

  Run& run_;
  NonFinite policy_;
  bool dropped_ = false;
  int64_t windows_dropped_ = 0;
  std::vector<std::pair<torch::Tensor, torch::Tensor>> buffers_and_copies_;
  std::vector<Reduction> sums_;
};

}  // namespace fulgur::detail
