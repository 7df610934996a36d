#include "core/process_group.h"

#include <ATen/ops/zeros.h>

namespace fulgur::detail {

ProcessGroup& ProcessGroup::alone() {
  static ProcessGroup group;
  return group;
}

void ProcessGroup::barrier() {
  if (is_shared()) all_reduce(at::zeros(1), Combine::sum);
}

}  // namespace fulgur::detail
