#include "loop/finite_guard.h"

#include <bit>
#include <cmath>

#include "core/fail.h"
#include "core/tensors.h"
#include "hooks/module_state.h"

namespace fulgur::detail {

void FiniteGuard::begin_window() {
  dropped_ = false;
  if (policy_ != NonFinite::skip) return;
  buffers_and_copies_.clear();
  for (const torch::Tensor& buffer : run_.module.buffers()) {
    buffers_and_copies_.emplace_back(buffer, buffer.detach().clone());
  }
  sums_ = run_.metrics.sums();
}

bool FiniteGuard::accepts(const torch::Tensor& loss) {
  if (dropped_) return false;
  if (const double value = read_number(loss); !std::isfinite(value)) {
    reject(fmt::format("the loss is not finite ({})", std::isnan(value) ? "NaN" : "infinite"));
  }
  return !dropped_;
}

bool FiniteGuard::accepts(Parameters parameters) {
  if (dropped_) return false;
  if (const torch::Tensor* parameter = find_non_finite_gradient(parameters)) {
    reject(
        fmt::format("the gradient of {} is not finite", parameter_name(run_.module, *parameter)));
  }
  return !dropped_;
}

void FiniteGuard::reject(const std::string& cause) {
  const std::string where = fmt::format("at step {} (epoch {}, batch {})", run_.global_step.load(),
                                        run_.cursor.epoch, run_.cursor.batches);
  if (policy_ == NonFinite::error) {
    fail(
        "fit: {} {}, and was not applied; check the data and the learning rate, or set "
        "on_non_finite = NonFinite::skip",
        cause, where);
  }
  dropped_ = true;
  // Ever more rarely, so that a run which has diverged does not flood its log.
  if (std::has_single_bit(static_cast<uint64_t>(++windows_dropped_))) {
    warn("fit: {} {}; the step is skipped ({} so far)", cause, where, windows_dropped_);
  }
}

void FiniteGuard::end_window() {
  if (!dropped_) return;
  const torch::NoGradGuard no_grad;
  for (auto& [buffer, copy] : buffers_and_copies_) {
    if (buffer.sizes() == copy.sizes()) {
      buffer.copy_(copy);
    } else {
      buffer.set_data(copy);
    }
  }
  run_.metrics.rewind(sums_);
}

}  // namespace fulgur::detail
