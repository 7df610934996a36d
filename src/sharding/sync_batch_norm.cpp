#include "sharding/sync_batch_norm.h"

#include <ATen/ATen.h>
#include <torch/csrc/autograd/custom_function.h>

#include <algorithm>
#include <functional>
#include <optional>
#include <string>
#include <utility>

#include "core/fail.h"
#include "core/scoped_value.h"
#include "core/tensor_id.h"
#include "distributed/broadcast_tensors.h"
#include "hooks/module_state.h"

namespace fulgur::detail {

namespace {

/// A graph may outlive the run that made it, so it holds no pointer of its own.
thread_local SyncBatchNorm* current_sync = nullptr;

torch::Tensor tensor_or_none(const c10::IValue& value) {
  return value.isTensor() ? value.toTensor() : torch::Tensor();
}

/// Otherwise LibTorch raises its own error.
bool has_fitting_shapes(replay::Values arguments) {
  const torch::Tensor& input = arguments[0].toTensor();
  if (input.dim() < 2 || input.layout() != at::kStrided || !input.is_floating_point()) return false;
  return std::ranges::all_of(arguments.slice(1, 4), [&](const c10::IValue& value) {
    const torch::Tensor tensor = tensor_or_none(value);
    return !tensor.defined() || tensor.numel() == input.size(1);
  });
}

}  // namespace

/// The sum over the ranks, whose gradient is the sum of their gradients.
struct SyncBatchNorm::Sum : torch::autograd::Function<Sum> {
  static torch::Tensor forward(torch::autograd::AutogradContext* context,
                               const torch::Tensor& values, RankRequest::Kind kind,
                               int64_t subject) {
    torch::Tensor sums = current_sync->sum(kind, subject, values);
    // The same on all ranks, and it tells the calls of one layer apart.
    context->saved_data["number"] = current_sync->sums_served_;
    return sums;
  }

  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* context,
                                                 torch::autograd::variable_list gradients) {
    if (!current_sync) return {gradients[0], {}, {}};
    // Each rank's gradients are in a unit of its own, such as the size of its batch.
    const torch::Tensor unit = current_sync->unit_.or_else(1).operand_for(gradients[0]);
    torch::Tensor own = gradients[0] * unit;
    // The loss of a batch without weight may be NaN.
    if (current_sync->counts_.defined()) own = at::where(current_sync->counts_, own, 0);
    // Backward reaches the last sums first.
    const int64_t subject = -context->saved_data["number"].toInt();
    return {apply(own, RankRequest::Kind::statistics_gradient, subject) / unit, {}, {}};
  }
};

SyncBatchNorm::SyncBatchNorm(Coordinator& coordinator, torch::nn::Module& module,
                             torch::Device device)
    : coordinator_(coordinator),
      module_(module),
      device_(device),
      outer_(std::exchange(current_sync, this)) {
  for (const auto kind : {RankRequest::Kind::statistics, RankRequest::Kind::statistics_gradient})
    coordinator.serve_with(kind, std::bind_front(&SyncBatchNorm::serve, this));
  coordinator.serve_with(RankRequest::Kind::end_of_turn,
                         [this](const auto&... /*request*/) { end_turn(); });
}

SyncBatchNorm::~SyncBatchNorm() { current_sync = outer_; }

void SyncBatchNorm::take_turn(double unit, c10::function_ref<void()> passes) {
  {
    const replay::WatcherScope watching(*this);
    backward(unit, /*counts=*/{}, passes);
  }
  // A rank that skipped its batch must not join the others' layers with its next one.
  coordinator_.ask({.kind = RankRequest::Kind::end_of_turn});
}

void SyncBatchNorm::backward(const DeviceScalar& unit, const torch::Tensor& counts,
                             c10::function_ref<void()> pass) {
  const ScopedValue in_unit(unit_, unit);
  const ScopedValue masked(counts_, counts);
  pass();
}

void SyncBatchNorm::on_call(const replay::Call& call, c10::function_ref<void()> proceed) {
  const std::string& name = call.op.schema().name();
  if (name == "aten::instance_norm") {
    // It calls batch_norm with each sample's channels side by side.
    const ScopedValue inside(is_in_instance_norm_, true);
    return proceed();
  }
  if (name != "aten::batch_norm" || is_in_instance_norm_) return proceed();
  const size_t count = call.op.schema().arguments().size();
  const bool is_training = call.top(count)[5].toBool();
  if (!is_training || !has_fitting_shapes(call.top(count))) return proceed();
  const replay::Stack arguments = call.take(count);
  call.stack.emplace_back(normalize(arguments));
}

torch::Tensor SyncBatchNorm::normalize(replay::Values arguments) {
  const torch::Tensor& input = arguments[0].toTensor();
  const torch::Tensor weight = tensor_or_none(arguments[1]);
  const torch::Tensor bias = tensor_or_none(arguments[2]);
  const torch::Tensor running_mean = tensor_or_none(arguments[3]);
  const torch::Tensor running_variance = tensor_or_none(arguments[4]);
  const double momentum = arguments[6].toDouble();
  const double epsilon = arguments[7].toDouble();

  std::vector<int64_t> axes{0};
  std::vector<int64_t> per_channel{1, -1};
  int64_t own_count = input.size(0);
  for (int64_t axis = 2; axis < input.dim(); ++axis) {
    axes.push_back(axis);
    per_channel.push_back(1);
    own_count *= input.size(axis);
  }
  // Sums of squares are accurate only near the mean, so each rank measures from its own, and the
  // ranks' sums meet in float64.
  const at::ScalarType type = c10::promoteTypes(input.scalar_type(), at::kFloat);
  const torch::Tensor own_mean =
      input.detach().sum(axes, /*keepdim=*/false, type) / std::max<int64_t>(own_count, 1);
  const torch::Tensor centered = input - own_mean.view(per_channel);
  const torch::Tensor origin = own_mean.to(at::kDouble);
  const torch::Tensor first = centered.sum(axes).to(at::kDouble);
  const torch::Tensor second = (centered * centered).sum(axes).to(at::kDouble);
  const torch::Tensor sums =
      Sum::apply(at::stack({at::full_like(origin, own_count), first + (own_count * origin),
                            second + (origin * ((2 * first) + (own_count * origin)))}),
                 RankRequest::Kind::statistics, place_of(weight, running_mean));

  // No rank may have had a value, and then the running statistics stay as they are.
  const torch::Tensor total = sums[0].detach();
  const torch::Tensor count = total.clamp_min(1);
  const torch::Tensor mean = sums[1] / count;
  const torch::Tensor variance = ((sums[2] / count) - (mean * mean)).clamp_min(0);
  const auto follow = [&](const torch::Tensor& running, const torch::Tensor& value) {
    if (!running.defined()) return;
    // As in LibTorch this counts no version, since a call in eval mode may have saved the tensor.
    running.variable_data().lerp_(at::where(total > 0, value.to(running.scalar_type()), running),
                                  momentum);
  };
  follow(running_mean, mean.detach());
  follow(running_variance, variance.detach() * count / (count - 1).clamp_min(1));

  torch::Tensor scale = (variance + epsilon).rsqrt();
  if (weight.defined()) scale = scale * weight;
  torch::Tensor shift = (origin - mean) * scale;
  if (bias.defined()) shift = shift + bias;
  return at::addcmul(shift.to(type).view(per_channel), centered, scale.to(type).view(per_channel))
      .to(input.scalar_type());
}

void SyncBatchNorm::find_places() {
  // Not in the constructor, since the module may make its layers in `setup`.
  if (!layers_by_place_.empty()) return;
  layers_by_place_.push_back({.name = "a call of batch_norm", .buffers = {}});
  for (const auto& [name, layer] : all_modules(module_)) {
    const std::vector<torch::Tensor> buffers = layer->buffers(/*recurse=*/false);
    for (const auto& tensors : {buffers, layer->parameters(/*recurse=*/false)}) {
      for (const torch::Tensor& tensor : tensors) {
        if (places_.emplace(tensor_id(tensor), layers_by_place_.size()).second)
          layers_by_place_.push_back(
              {.name = name.empty() ? "the module itself" : name, .buffers = buffers});
      }
    }
  }
}

int64_t SyncBatchNorm::place_of(const torch::Tensor& weight, const torch::Tensor& running_mean) {
  find_places();
  for (const torch::Tensor& tensor : {running_mean, weight}) {
    if (const auto found = places_.find(tensor_id(tensor)); found != places_.end())
      return found->second;
  }
  return 0;
}

torch::Tensor SyncBatchNorm::sum(RankRequest::Kind kind, int64_t subject,
                                 const torch::Tensor& values) {
  outgoing_ = values.to(device_, at::kDouble, /*non_blocking=*/false, /*copy=*/true,
                        at::MemoryFormat::Contiguous);
  coordinator_.ask({.kind = kind, .subject = subject, .detail = values.numel()});
  return std::exchange(outgoing_, {}).to(values.device());
}

void SyncBatchNorm::serve(const RankRequest& request, const Coordinator::Askers& askers) {
  find_places();
  const torch::Tensor values =
      askers[coordinator_.rank()]
          ? outgoing_
          : at::zeros(request.detail, at::TensorOptions(device_).dtype(at::kDouble));
  coordinator_.ranks().all_reduce(values, Combine::sum);
  ++sums_served_;
  if (request.kind != RankRequest::Kind::statistics) return;
  check_pairing(request.subject, askers);
  if (std::ranges::all_of(askers, &std::optional<double>::has_value)) return;
  missed_[request.subject] = static_cast<int>(std::ranges::max_element(askers) - askers.begin());
}

void SyncBatchNorm::check_pairing(int64_t place, const Coordinator::Askers& askers) {
  const Coordinator::Askers before = std::exchange(callers_[place], askers);
  const auto is_in_step = [](const auto& then, const auto& now) { return then || !now; };
  if (before.empty() || std::ranges::equal(before, askers, is_in_step) ||
      std::exchange(warned_, true) || coordinator_.rank() != 0)
    return;
  warn(
      "sync_batchnorm: the ranks reached {} at different points of a step, so it may have used the "
      "samples of only some of them; call the same layers on all ranks, with an empty input where "
      "a rank has no samples for one",
      layers_by_place_.at(place).name);
}

void SyncBatchNorm::end_turn() {
  callers_.clear();
  for (const auto& [place, rank] : std::exchange(missed_, {}))
    broadcast_tensors(coordinator_.ranks(), layers_by_place_.at(place).buffers, rank);
}

}  // namespace fulgur::detail
