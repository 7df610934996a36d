#include "optim/fused_step.h"

#include <ATen/ATen.h>
#include <c10/util/SmallVector.h>
#include <torch/optim/adam.h>
#include <torch/optim/adamw.h>
#include <torch/optim/sgd.h>

#include <algorithm>

#include "core/tensor_id.h"
#include "optim/kernel_scope.h"
#include "optim/stock_state.h"

namespace fulgur::detail {

namespace optim = torch::optim;

namespace {

bool kernels_accept(const optim::Optimizer& optimizer) {
  for (const auto& group : optimizer.param_groups()) {
    for (const torch::Tensor& parameter : group.params()) {
      const torch::Tensor& gradient = parameter.grad();
      if (!gradient.defined()) continue;
      const auto type = parameter.scalar_type();
      const torch::Tensor& first = group.params().front();
      if (!has_fused_type(parameter) || gradient.scalar_type() != type ||
          (parameter.is_cpu() && first.scalar_type() != type) ||
          first.device() != parameter.device() || !(parameter.is_cpu() || parameter.is_cuda()) ||
          gradient.layout() != at::kStrided || parameter.layout() != at::kStrided ||
          !parameter.is_non_overlapping_and_dense()) {
        return false;
      }
    }
  }
  return true;
}

/// A step that is skipped must leave no state behind, and only the host can refrain from making it.
bool host_must_read_gate(optim::Optimizer& optimizer, FusedKind kind) {
  for (const auto& group : optimizer.param_groups()) {
    const bool has_state = kind != FusedKind::sgd ||
                           static_cast<const optim::SGDOptions&>(group.options()).momentum() != 0;
    for (const torch::Tensor& parameter : group.params()) {
      if (!parameter.grad().defined()) continue;
      if (parameter.is_cpu() || (has_state && optimizer.state().count(tensor_id(parameter)) == 0)) {
        return true;
      }
    }
  }
  return false;
}

/// Those of the parameters that have gradients. One call of a kernel takes only one.
c10::SmallVector<at::ScalarType, 4> stepped_types(const optim::OptimizerParamGroup& group) {
  c10::SmallVector<at::ScalarType, 4> types;
  for (const torch::Tensor& parameter : group.params()) {
    const at::ScalarType type = parameter.scalar_type();
    if (parameter.grad().defined() && std::ranges::find(types, type) == types.end())
      types.push_back(type);
  }
  return types;
}

template <class ParamState>
void correct_step(optim::OptimizerParamState& state, int64_t on_host, int64_t count) {
  if (auto* own = dynamic_cast<ParamState*>(&state); own && own->step() == on_host)
    own->step(count);
}

}  // namespace

FusedKind fused_kind(const optim::Optimizer& optimizer) {
  const std::type_info& type = typeid(optimizer);
  if (type == typeid(optim::Adam)) return FusedKind::adam;
  if (type == typeid(optim::AdamW)) return FusedKind::adamw;
  return type == typeid(optim::SGD) ? FusedKind::sgd : FusedKind::none;
}

bool has_fused_type(const torch::Tensor& tensor) {
  const at::ScalarType type = tensor.scalar_type();
  return type == at::kFloat || type == at::kDouble ||
         (tensor.is_cuda() && (type == at::kHalf || type == at::kBFloat16));
}

void FusedStep::KernelArguments::clear() {
  for (auto* tensors : {&parameters, &gradients, &first, &second, &largest, &steps})
    tensors->clear();
  host_steps.clear();
  distinct_steps.clear();
}

bool FusedStep::try_step(optim::Optimizer& optimizer, const torch::Tensor& gate) {
  const FusedKind kind = fused_kind(optimizer);
  const bool fuses = kind != FusedKind::none && kernels_accept(optimizer);
  const bool is_gated = fuses && gate.defined() && !host_must_read_gate(optimizer, kind);
  if (!is_gated) settle(optimizer);
  if (!fuses) return false;
  if (!is_gated && is_set(gate)) return true;

  const at::NoGradGuard no_grad;
  gate_ = is_gated ? std::optional(gate) : std::nullopt;
  for (const optim::OptimizerParamGroup& group : optimizer.param_groups()) {
    for (const at::ScalarType type : stepped_types(group)) {
      if (kind == FusedKind::adam) {
        step_adam<optim::AdamOptions, optim::AdamParamState>(
            optimizer, group, type,
            [](const auto&... arguments) { at::_fused_adam_(arguments...); });
      } else if (kind == FusedKind::adamw) {
        step_adam<optim::AdamWOptions, optim::AdamWParamState>(
            optimizer, group, type,
            [](const auto&... arguments) { at::_fused_adamw_(arguments...); });
      } else {
        step_sgd(optimizer, group, type);
      }
    }
  }
  lists_.clear();
  return true;
}

void FusedStep::settle(optim::Optimizer& optimizer) {
  device_steps_.settle([&](void* key, int64_t on_host, int64_t count) {
    const auto found = optimizer.state().find(key);
    if (found == optimizer.state().end() || !found->second) return;
    correct_step<optim::AdamParamState>(*found->second, on_host, count);
    correct_step<optim::AdamWParamState>(*found->second, on_host, count);
  });
}

torch::Tensor FusedStep::step_tensor(int64_t step, torch::Device device) {
  auto found = std::ranges::find(lists_.distinct_steps, step);
  const auto index = static_cast<size_t>(found - lists_.distinct_steps.begin());
  if (found != lists_.distinct_steps.end()) return step_tensors_[index];
  lists_.distinct_steps.push_back(step);
  if (index == step_tensors_.size()) step_tensors_.emplace_back();
  torch::Tensor& tensor = step_tensors_[index];
  if (!tensor.defined() || tensor.device() != device)
    tensor = at::empty({}, at::TensorOptions(device).dtype(at::kFloat));
  return tensor.fill_(step);
}

template <class Options, class ParamState, class Kernel>
void FusedStep::step_adam(optim::Optimizer& optimizer, const optim::OptimizerParamGroup& group,
                          at::ScalarType type, Kernel kernel) {
  const auto& options = static_cast<const Options&>(group.options());
  lists_.clear();
  for (const torch::Tensor& parameter : group.params()) {
    if (!parameter.grad().defined() || parameter.scalar_type() != type) continue;
    auto& state = advance_adam_state<ParamState>(optimizer, parameter, options.amsgrad());
    lists_.host_steps.push_back(state.step());
    if (!gate_) lists_.steps.push_back(step_tensor(state.step(), parameter.device()));
    lists_.parameters.push_back(parameter);
    lists_.gradients.push_back(laid_out_like(parameter, parameter.mutable_grad()));
    lists_.first.push_back(laid_out_like(parameter, state.exp_avg()));
    lists_.second.push_back(laid_out_like(parameter, state.exp_avg_sq()));
    if (options.amsgrad()) {
      lists_.largest.push_back(laid_out_like(parameter, state.max_exp_avg_sq()));
    }
  }
  if (gate_) lists_.steps = device_steps_.advance(lists_.parameters, lists_.host_steps, *gate_);
  const KernelScope scope(lists_.parameters);
  kernel(lists_.parameters, lists_.gradients, lists_.first, lists_.second, lists_.largest,
         lists_.steps, options.lr(), std::get<0>(options.betas()), std::get<1>(options.betas()),
         options.weight_decay(), options.eps(), options.amsgrad(), /*maximize=*/false,
         /*grad_scale=*/std::nullopt, gate_);
}

void FusedStep::step_sgd(optim::Optimizer& optimizer, const optim::OptimizerParamGroup& group,
                         at::ScalarType type) {
  auto& states = optimizer.state();
  const auto& options = static_cast<const optim::SGDOptions&>(group.options());
  const bool has_momentum = options.momentum() != 0;
  // One call cannot serve both parameters that have momentum already and ones that are new.
  for (const bool first_step : {false, true}) {
    lists_.clear();
    for (const torch::Tensor& parameter : group.params()) {
      void* key = tensor_id(parameter);
      if (!parameter.grad().defined() || parameter.scalar_type() != type ||
          first_step != (has_momentum && states.count(key) == 0)) {
        continue;
      }
      lists_.parameters.push_back(parameter);
      lists_.gradients.push_back(laid_out_like(parameter, parameter.mutable_grad()));
      if (has_momentum) {
        lists_.first.push_back(laid_out_like(parameter, momentum_of(optimizer, parameter).first));
      }
    }
    if (lists_.parameters.empty()) continue;
    const KernelScope scope(lists_.parameters);
    at::_fused_sgd_(lists_.parameters, lists_.gradients, lists_.first, options.weight_decay(),
                    options.momentum(), options.lr(), options.dampening(), options.nesterov(),
                    /*maximize=*/false, first_step, /*grad_scale=*/std::nullopt, gate_);
  }
}

}  // namespace fulgur::detail
