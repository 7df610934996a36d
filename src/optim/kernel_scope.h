#pragma once

#include <span>

#include "fulgur/core/tree.h"

namespace fulgur::detail {

/// Conditions, for this thread alone, under which an optimizer's CPU kernels run at full speed.
class KernelScope {
 public:
  explicit KernelScope(std::span<const torch::Tensor> parameters);
  KernelScope(const KernelScope&) = delete;
  KernelScope& operator=(const KernelScope&) = delete;
  ~KernelScope();

 private:
  unsigned float_mode_before_ = 0;
  int threads_before_ = 0;
};

}  // namespace fulgur::detail
