#include "step/finite_guard.h"

#include <ATen/ATen.h>
#include <fmt/format.h>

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
                         RunMetrics& metrics, bool all_fused)
    : module_(module),
      progress_(progress),
      metrics_(metrics),
      policy_(compute.precision == Precision::float16_mixed ? NonFinite::skip : policy),
      gates_steps_(compute.defers_reads && all_fused),
      backup_(module) {
  if (!compute.defers_reads || (policy_ != NonFinite::error && !gates_steps_)) return;
  gate_ = at::zeros({}, at::TensorOptions(compute.device).dtype(at::kFloat));
  windows_since_shut_ = at::zeros_like(gate_);
}

void FiniteGuard::settle() {
  if (policy_ != NonFinite::error || !is_set(gate_)) return;
  backup_.restore_buffers();
  throw NotFinite(fmt::format(
      "fit: the loss or a gradient is not finite at step {}, and nothing was applied from there "
      "on; {}",
      progress_.global_step - std::llround(read_number(windows_since_shut_)), advice));
}

void FiniteGuard::decide_on_host() {
  settle();
  if (drops_on_device() && !dropped_ && is_set(gate_))
    reject("the loss or a gradient is not finite");
}

void FiniteGuard::begin_window() {
  is_open_ = true;
  dropped_ = has_skipped_batch_ = false;
  skipped_on_device_.reset();
  const bool looks = progress_.global_step % steps_between_looks == 0;
  if (looks) settle();
  // Modules that register parts during the run mostly do so in its first step.
  const bool walks = windows_begun_++ < 2 || (looks && progress_.global_step > 0);
  if (walks) backup_.find_members();
  if (walks || policy_ == NonFinite::skip)
    backup_.find_buffers(policy_ == NonFinite::skip ? SIZE_MAX : max_bytes_of_statistics);
  if (policy_ != NonFinite::skip) return backup_.take(gate_);
  backup_.take({});
  if (drops_on_device()) {
    gate_.zero_();
    MetricStore& store = metrics_.visible();
    store.read_later(0.0,
                     [&store, drops = drops_](double /*unused*/) { drops->sums = store.sums(); });
  } else {
    drops_->sums = metrics_.settled().sums();
  }
  metric_totals_ = metrics_.store().objects().snapshot();
}

bool FiniteGuard::accepts(const torch::Tensor& loss, const torch::Tensor& counts) {
  if (dropped_) return false;
  if (gate_.defined()) {
    const torch::Tensor bad = at::isfinite(loss.detach()).all().logical_not().to(gate_.device());
    gate_.masked_fill_(counts.defined() ? bad & counts : bad, 1);
  } else if (const double value = read_number(loss); !std::isfinite(value)) {
    reject(fmt::format("the loss is not finite ({})", std::isnan(value) ? "NaN" : "infinite"));
  }
  return !dropped_;
}

bool FiniteGuard::accepts(Parameters parameters) {
  if (dropped_) return false;
  if (gate_.defined()) {
    gate_.masked_fill_(has_non_finite_gradient(parameters, gate_.device()), 1);
  } else if (const torch::Tensor* parameter = find_non_finite_gradient(parameters)) {
    reject(fmt::format("the gradient of {} is not finite", parameter_name(module_, *parameter)));
  }
  return !dropped_;
}

void FiniteGuard::note_weight(const DeviceScalar& weight) {
  has_skipped_batch_ = has_skipped_batch_ || weight.is(0);
  if (!weight.is_on_device()) return;
  const torch::Tensor flag = weight.counts().logical_not();
  skipped_on_device_ = skipped_on_device_.defined() ? skipped_on_device_ | flag : flag;
}

std::string FiniteGuard::position() const {
  return fmt::format("at step {} (epoch {}, batch {})", progress_.global_step.load(),
                     progress_.cursor.epoch, progress_.cursor.batches);
}

void FiniteGuard::reject(const std::string& cause) {
  if (policy_ == NonFinite::error) {
    restore_module();
    throw NotFinite(fmt::format("fit: {} {}, and was not applied; {}", cause, position(), advice));
  }
  dropped_ = true;
  drops_->add(cause, position());
}

void FiniteGuard::DroppedWindows::add(std::string_view cause, std::string_view where) {
  // Ever more rarely, so that a run which has diverged does not flood its log.
  if (std::has_single_bit(static_cast<uint64_t>(++count)))
    warn("fit: {} {}; the step is skipped ({} so far)", cause, where, count);
}

State FiniteGuard::save_window() const {
  metrics_.visible().settle();
  State sums;
  for (size_t i = 0; const Reduction& sum : drops_->sums) {
    sums.set(std::to_string(i++),
             State{{"total", sum.total}, {"lost", sum.lost}, {"weight", sum.weight}});
  }
  State totals;
  for (const auto& [key, of_metric] : metric_totals_) totals.set(key, of_metric.save());
  return {{"dropped", dropped_ || (drops_on_device() && is_set(gate_))},
          {"has_skipped_batch", has_skipped_batch_ || is_set(skipped_on_device_)},
          {"skips", policy_ == NonFinite::skip},
          {"module", backup_.save()},
          {"sums", sums},
          {"metric_totals", totals}};
}

void FiniteGuard::load_window(const State& saved, bool on_same_ranks) {
  if (!drops_on_device()) {
    dropped_ = dropped_ || saved.get<bool>("dropped");
  } else if (saved.get<bool>("dropped")) {
    gate_.fill_(1);
  }
  has_skipped_batch_ = has_skipped_batch_ || saved.get<bool>("has_skipped_batch");
  if (!on_same_ranks || saved.get<bool>("skips") != (policy_ == NonFinite::skip)) return;
  backup_.load(saved.get<State>("module"));
  const auto sums = saved.get<State>("sums");
  metrics_.visible().settle();
  std::vector<Reduction>& kept = drops_->sums;
  for (kept.clear(); sums.contains(std::to_string(kept.size()));) {
    const auto sum = sums.get<State>(std::to_string(kept.size()));
    kept.push_back({.total = sum.get<double>("total"),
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
  backup_.restore_non_finite_members();
}

void FiniteGuard::abandon_window() {
  if (std::exchange(is_open_, false)) restore_module();
}

void FiniteGuard::end_window() {
  is_open_ = false;
  if (gate_.defined() && policy_ == NonFinite::error) windows_since_shut_ += gate_;
  const torch::Tensor drop = drops_on_device() ? gate_ != 0 : torch::Tensor();
  undo_module(drop);
  undo_metrics(drop);
}

void FiniteGuard::undo_module(const torch::Tensor& drop) {
  if (has_skipped_batch_ && gate_.defined()) skipped_on_device_ = at::ones_like(gate_, at::kBool);
  const torch::Tensor& skipped = skipped_on_device_;
  if ((drop.defined() || skipped.defined()) && backup_.restore_on_device(drop, skipped)) return;
  if (dropped_ || is_set(drop) ||
      ((has_skipped_batch_ || is_set(skipped)) && backup_.has_non_finite_buffer())) {
    restore_module();
  }
}

void FiniteGuard::undo_metrics(const torch::Tensor& drop) {
  MetricObjects& objects = metrics_.store().objects();
  if (dropped_) {
    metrics_.settled().rewind(drops_->sums);
    objects.rewind(metric_totals_);
  } else if (drop.defined()) {
    if (!objects.rewind_on_device(metric_totals_, drop) && is_set(drop))
      objects.rewind(metric_totals_);
    MetricStore& store = metrics_.visible();
    store.read_later(drop, [&store, drops = drops_, where = position()](double dropped) {
      if (dropped == 0) return;
      store.rewind(drops->sums);
      drops->add("the loss or a gradient is not finite", where);
    });
  }
}

}  // namespace fulgur::detail
