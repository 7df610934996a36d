#include <ATen/ATen.h>

#include <algorithm>

#include "core/fail.h"
#include "metrics/metric_store.h"

namespace fulgur::detail {

namespace {

/// Bounds the memory of a run in which nobody reads.
constexpr size_t most_deferred = 4096;

}  // namespace

void MetricStore::log_later(std::string_view name, const torch::Tensor& value,
                            const LogOptions& options, LogSite site) {
  if (name.empty()) fail("log: the name is empty");
  // A copy, as the step may go on to change the tensor.
  deferred_.push_back(
      {.name = std::string(name),
       .value = value.detach().reshape({}).to(at::kDouble, /*non_blocking=*/false, /*copy=*/true),
       .options = options,
       .site = site});
  if (deferred_.size() >= most_deferred) settle();
}

bool MetricStore::holds_back_step_values() const {
  return std::ranges::any_of(deferred_, [](const Deferred& call) {
    return call.options.on_step == true || call.options.on_epoch == false;
  });
}

void MetricStore::settle() {
  if (deferred_.empty()) return;
  const std::vector<Deferred> calls = std::exchange(deferred_, {});
  std::vector<torch::Tensor> tensors;
  for (const Deferred& call : calls) {
    if (const auto* tensor = std::get_if<torch::Tensor>(&call.value)) tensors.push_back(*tensor);
  }
  const torch::Tensor read = at::stack(tensors).cpu();
  for (const double* next = read.const_data_ptr<double>(); const Deferred& call : calls) {
    const double value =
        std::holds_alternative<double>(call.value) ? std::get<double>(call.value) : *next++;
    if (call.name.empty()) {
      weigh(value);
    } else {
      log(call.name, value, call.options, call.site);
    }
  }
}

}  // namespace fulgur::detail
