#include "adapters/adapter.h"

#include <ATen/autocast_mode.h>

namespace fulgur::detail {

torch::Tensor Adapter::weight_delta() const {
  // An update may be far smaller than the weight, so it is never computed in half precision.
  const c10::impl::ExcludeDispatchKeyGuard full_precision(c10::autocast_dispatch_keyset);
  const torch::Tensor scaled = b * scale();
  return fan_in_fan_out ? a.t().mm(scaled.t()) : scaled.mm(a);
}

torch::Tensor Adapter::output_delta(const torch::Tensor& input, int64_t first_output,
                                    int64_t outputs, bool reversed) const {
  torch::Tensor x = input;
  if (x.scalar_type() != a.scalar_type() && !at::autocast::is_autocast_enabled(x.device().type()))
    x = x.to(a.scalar_type());
  if (dropout > 0 && training) x = at::dropout(x, dropout, /*train=*/true);
  const torch::Tensor rows = outputs == b.size(0) ? b : b.narrow(0, first_output, outputs);
  // The scale goes on the narrow tensor in the middle, where it costs least.
  if (reversed) return (x.matmul(rows) * scale()).matmul(a);
  return at::linear(at::linear(x, a) * scale(), rows);
}

}  // namespace fulgur::detail
