#include "parallel/reducer.h"

#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>

#include <algorithm>
#include <iterator>
#include <ranges>
#include <tuple>
#include <utility>

#include "core/tensor_id.h"
#include "core/tensor_lists.h"
#include "core/tensors.h"
#include "optim/writable_gradient.h"
#include "parallel/collectives.h"
#include "parallel/gradient_hooks.h"

namespace fulgur::detail {

namespace {

/// Large enough that latency does not matter, small enough to leave while backward goes on.
constexpr size_t bucket_bytes = size_t{8} << 20U;
constexpr int64_t start_over_at = std::tuple_size_v<WindowStatus::Packed>;
constexpr int64_t mask_at = start_over_at + 1;

const void* gradient_identity(const torch::Tensor& gradient) {
  return gradient.defined() ? tensor_id(gradient) : nullptr;
}

}  // namespace

void Reducer::lay_out(std::span<const torch::Tensor> parameters) {
  std::vector<torch::Tensor> trained;
  // Backward reaches the last parameters first.
  std::ranges::copy_if(
      parameters | std::views::reverse, std::back_inserter(trained),
      [&](const torch::Tensor& parameter) { return sends_frozen_ || parameter.requires_grad(); });
  const auto is_same = [](const torch::Tensor& a, const Member& b) {
    return a.is_same(b.parameter);
  };
  if (buckets_sent_ > 0 || (!buckets_.empty() && std::ranges::equal(trained, members_, is_same)))
    return;

  members_.clear();
  buckets_.clear();
  for (const torch::Tensor& parameter : trained) members_.push_back({.parameter = parameter});
  size_t first = 0;
  for (size_t i = 0, bytes = 0; i + 1 < members_.size(); ++i) {
    bytes += members_[i].parameter.nbytes();
    if (bytes < bucket_bytes) continue;
    make_bucket(std::exchange(first, i + 1), i + 1, /*is_last=*/false);
    bytes = 0;
  }
  make_bucket(first, members_.size(), /*is_last=*/true);
}

void Reducer::make_bucket(size_t first, size_t end, bool is_last) {
  at::TensorOptions options(at::kFloat);
  int64_t length = 0;
  for (const Member& member : std::span(members_).subspan(first, end - first)) {
    const torch::Tensor real = as_real(member.parameter.detach());
    options = options.device(real.device());
    if (real.scalar_type() == at::kDouble) options = options.dtype(at::kDouble);
    length += real.numel();
  }
  // On the host the extras ride along; beside a GPU they go apart, so that nothing waits for it.
  const int64_t extras = mask_at + std::ssize(members_);
  const bool carries_extras = is_last && options.device().is_cpu();
  const torch::Tensor flat = at::empty(length + (carries_extras ? extras : 0), options);
  if (is_last)
    extras_ = carries_extras ? flat.narrow(0, length, extras) : at::empty(extras, at::kDouble);

  for (int64_t offset = 0; Member& member : std::span(members_).subspan(first, end - first)) {
    const torch::Tensor real = as_real(member.parameter.detach());
    member.place = flat.narrow(0, offset, real.numel()).view(real.sizes());
    offset += real.numel();
  }
  buckets_.push_back({.first = first, .end = end, .flat = flat});
}

void Reducer::overlap(const BackwardShare& share, c10::function_ref<void()> backward) {
  lay_out(share.parameters);
  // The last bucket waits for the status in any case.
  const size_t early = buckets_.back().first;
  GradientHooks hooks;
  for (size_t i = 0; i < early; ++i) {
    hooks.add(members_[i].parameter, [this, i, &share] { on_gradient(i, share); });
    members_[i].ready = false;
  }
  backward();
}

void Reducer::on_gradient(size_t member, const BackwardShare& share) {
  members_[member].ready = true;
  while (buckets_sent_ + 1 < buckets_.size()) {
    Bucket& next = buckets_[buckets_sent_];
    const std::span members = std::span(members_).subspan(next.first, next.end - next.first);
    if (!std::ranges::all_of(members, &Member::ready)) return;
    Tensors parameters;
    for (const Member& one : members) parameters.push_back(one.parameter);
    share.with_gradients_of(parameters, [&] { fill(next, share.unit); });
    next.wait = group_->start_sum(next.flat);
    ++buckets_sent_;
  }
}

void Reducer::fill(const Bucket& bucket, const DeviceScalar& factor) {
  const at::NoGradGuard no_grad;
  const std::span members = std::span(members_).subspan(bucket.first, bucket.end - bucket.first);
  std::vector<torch::Tensor> places;
  std::vector<torch::Tensor> gradients;
  std::vector<torch::Tensor> unused;
  for (Member& member : members) {
    const torch::Tensor& gradient = member.parameter.grad();
    member.sent = gradient_identity(gradient);
    (gradient.defined() ? places : unused).push_back(member.place);
    if (!gradient.defined()) continue;
    member.sent_version = gradient._version();
    gradients.push_back(as_real(gradient.to_dense().resolve_conj()));
  }
  if (!unused.empty()) at::_foreach_zero_(unused);
  const torch::Tensor by = factor.operand_for(bucket.flat);
  // On the host it is passes over memory that count, and on a GPU launches.
  if (bucket.flat.is_cpu()) {
    for (size_t i = 0; i < places.size(); ++i)
      at::mul_out(places[i], gradients[i].to(places[i].scalar_type()), by);
  } else if (!places.empty()) {
    copy_in_lists(places, gradients);
    bucket.flat.mul_(by);
  }
}

bool Reducer::changed_since_sent() const {
  const size_t sent = buckets_sent_ == 0 ? 0 : buckets_[buckets_sent_ - 1].end;
  return std::ranges::any_of(std::span(members_).first(sent), [](const Member& member) {
    const torch::Tensor& gradient = member.parameter.grad();
    return gradient_identity(gradient) != member.sent ||
           (gradient.defined() && gradient._version() != member.sent_version);
  });
}

torch::Tensor Reducer::exchange(const DeviceScalar& factor, const WindowStatus& own) {
  const WindowStatus::Packed status = own.pack();
  std::vector<double> extras(status.begin(), status.end());
  extras.push_back(changed_since_sent() ? 1 : 0);
  for (const Member& member : members_) extras.push_back(member.parameter.grad().defined() ? 1 : 0);
  extras_.copy_(at::tensor(extras, at::kDouble));

  for (Bucket& bucket : std::span(buckets_).subspan(std::exchange(buckets_sent_, 0))) {
    fill(bucket, factor);
    bucket.wait = group_->start_sum(bucket.flat);
  }
  if (!buckets_.back().flat.is_cpu()) group_->start_sum(extras_)();
  for (Bucket& bucket : buckets_) std::exchange(bucket.wait, nullptr)();
  return extras_.to(at::kDouble);
}

WindowStatus Reducer::reduce(std::span<const torch::Tensor> parameters, const DeviceScalar& factor,
                             const WindowStatus& own, bool average) {
  lay_out(parameters);
  const at::NoGradGuard no_grad;
  torch::Tensor extras = exchange(factor, own);
  // A hook, or a second pass within backward, changed a gradient after its bucket had left.
  if (extras.const_data_ptr<double>()[start_over_at] > 0) extras = exchange(factor, own);

  const double* sums = extras.const_data_ptr<double>();
  WindowStatus all = WindowStatus::unpack({sums, start_over_at});
  all.weight = complete_sum(*group_, own.weight, all.weight.on_host(), device_);
  const DeviceScalar divisor = average ? all.weight.or_else(1) : 1;
  for (const Bucket& bucket : buckets_) {
    if (!bucket.flat.is_cpu() && !divisor.is(1)) bucket.flat.div_(divisor.operand_for(bucket.flat));
  }
  std::vector<torch::Tensor> on_gpu;
  std::vector<torch::Tensor> places;
  for (int64_t i = 0; const Member& member : members_) {
    if (sums[mask_at + i++] == 0) continue;
    torch::Tensor& gradient = member.parameter.mutable_grad();
    if (!gradient.defined() || gradient.layout() != at::kStrided)
      gradient = at::empty_like(member.parameter);
    torch::Tensor target = as_real(writable_gradient(member.parameter));
    if (target.is_cpu()) {
      at::div_out(target, member.place, divisor.operand_for(target));
    } else {
      on_gpu.push_back(std::move(target));
      places.push_back(member.place);
    }
  }
  copy_in_lists(on_gpu, places);
  return all;
}

}  // namespace fulgur::detail
