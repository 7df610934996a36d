#include "step/finite_guard.h"

#include <ATen/ATen.h>

#include <bit>
#include <cmath>

#include "core/fail.h"
#include "core/tensors.h"
#include "hooks/module_state.h"

namespace fulgur::detail {

namespace {

constexpr int64_t steps_between_looks = 128;
/// Where a NaN ends the run, only buffers as small as statistics are worth a copy in every step.
constexpr size_t max_bytes_of_statistics = size_t{1} << 20U;
constexpr std::string_view advice =
    "check the data and the learning rate, or set on_non_finite = NonFinite::skip";

}  // namespace

// Under float16 the forward pass can overflow too, and an overflow is never an error.
FiniteGuard::FiniteGuard(NonFinite policy, torch::nn::Module& module,
                         const ComputeSettings& compute, const LoopProgress& progress,
                         RunMetrics& metrics)
    : module_(module),
      progress_(progress),
      metrics_(metrics),
      policy_(compute.precision == Precision::float16_mixed ? NonFinite::skip : policy),
      backup_(module) {
  if (!compute.defers_reads || policy_ != NonFinite::error) return;
  gate_ = at::zeros({}, at::TensorOptions(compute.device).dtype(at::kFloat));
  windows_since_shut_ = at::zeros_like(gate_);
}

void FiniteGuard::shut_gate_unless_finite(const torch::Tensor& values) {
  gate_.masked_fill_(at::isfinite(values.detach()).all().logical_not().to(gate_.device()), 1);
}

void FiniteGuard::settle() {
  if (!gate_.defined() || read_number(gate_) == 0) return;
  backup_.restore_buffers();
  throw NotFinite(fmt::format(
      "fit: the loss or a gradient is not finite at step {}, and nothing was applied from there "
      "on; {}",
      progress_.global_step - std::llround(read_number(windows_since_shut_)), advice));
}

void FiniteGuard::begin_window() {
  is_open_ = true;
  dropped_ = has_skipped_batch_ = false;
  const bool looks = progress_.global_step % steps_between_looks == 0;
  if (looks) settle();
  // Modules that register parts during the run mostly do so in its first step.
  const bool walks = windows_begun_++ < 2 || (looks && progress_.global_step > 0);
  if (walks) backup_.find_members();
  if (walks || policy_ == NonFinite::skip)
    backup_.find_buffers(policy_ == NonFinite::skip ? SIZE_MAX : max_bytes_of_statistics);
  backup_.take(gate_);
  if (policy_ != NonFinite::skip) return;
  sums_ = metrics_.settled().sums();
  metric_totals_ = metrics_.store().objects().snapshot();
}

bool FiniteGuard::accepts(const torch::Tensor& loss) {
  if (dropped_) return false;
  if (gate_.defined()) {
    shut_gate_unless_finite(loss);
  } else if (const double value = read_number(loss); !std::isfinite(value)) {
    reject(fmt::format("the loss is not finite ({})", std::isnan(value) ? "NaN" : "infinite"));
  }
  return !dropped_;
}

bool FiniteGuard::accepts(Parameters parameters) {
  if (dropped_) return false;
  if (gate_.defined()) {
    std::vector<torch::Tensor> gradients;
    for (const torch::Tensor& parameter : parameters) {
      const torch::Tensor& gradient = parameter.grad();
      if (!gradient.defined()) continue;
      const torch::Tensor values = gradient.is_sparse() ? gradient._values() : gradient;
      if (values.numel() > 0) gradients.push_back(values);
    }
    if (!gradients.empty())
      shut_gate_unless_finite(at::stack(at::_foreach_norm(gradients, INFINITY)));
  } else if (const torch::Tensor* parameter = find_non_finite_gradient(parameters)) {
    reject(fmt::format("the gradient of {} is not finite", parameter_name(module_, *parameter)));
  }
  return !dropped_;
}

void FiniteGuard::reject(const std::string& cause) {
  const std::string where =
      fmt::format("at step {} (epoch {}, batch {})", progress_.global_step.load(),
                  progress_.cursor.epoch, progress_.cursor.batches);
  if (policy_ == NonFinite::error) {
    restore_module();
    throw NotFinite(fmt::format("fit: {} {}, and was not applied; {}", cause, where, advice));
  }
  dropped_ = true;
  // Ever more rarely, so that a run which has diverged does not flood its log.
  if (std::has_single_bit(static_cast<uint64_t>(++windows_dropped_))) {
    warn("fit: {} {}; the step is skipped ({} so far)", cause, where, windows_dropped_);
  }
}

State FiniteGuard::save_window() const {
  State sums;
  for (size_t i = 0; const Reduction& sum : sums_) {
    sums.set(std::to_string(i++),
             State{{"total", sum.total}, {"lost", sum.lost}, {"weight", sum.weight}});
  }
  State totals;
  for (const auto& [key, of_metric] : metric_totals_) totals.set(key, of_metric.save());
  return {{"dropped", dropped_},
          {"has_skipped_batch", has_skipped_batch_},
          {"skips", policy_ == NonFinite::skip},
          {"module", backup_.save()},
          {"sums", sums},
          {"metric_totals", totals}};
}

void FiniteGuard::load_window(const State& saved, bool on_same_ranks) {
  dropped_ = dropped_ || saved.get<bool>("dropped");
  has_skipped_batch_ = has_skipped_batch_ || saved.get<bool>("has_skipped_batch");
  if (!on_same_ranks || saved.get<bool>("skips") != (policy_ == NonFinite::skip)) return;
  backup_.load(saved.get<State>("module"));
  const auto sums = saved.get<State>("sums");
  for (sums_.clear(); sums.contains(std::to_string(sums_.size()));) {
    const auto sum = sums.get<State>(std::to_string(sums_.size()));
    sums_.push_back({.total = sum.get<double>("total"),
                     .lost = sum.get<double>("lost"),
                     .weight = sum.get<double>("weight")});
  }
  const auto totals = saved.get<State>("metric_totals");
  metric_totals_.clear();
  for (const std::string& key : totals.keys())
    metric_totals_[key] = Totals::load(totals.get<State>(key));
}

void FiniteGuard::restore_module() {
  backup_.restore_buffers();
  backup_.restore_poisoned_members();
}

void FiniteGuard::abandon_window() {
  if (std::exchange(is_open_, false)) restore_module();
}

void FiniteGuard::end_window() {
  is_open_ = false;
  if (gate_.defined()) {
    windows_since_shut_ += gate_;
  } else if (dropped_ || (has_skipped_batch_ && backup_.has_poisoned_buffer())) {
    restore_module();
  }
  if (!dropped_) return;
  metrics_.settled().rewind(sums_);
  metrics_.store().objects().rewind(metric_totals_);
}

}  // namespace fulgur::detail
