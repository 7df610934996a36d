#include "step/unscaling.h"

#include <ATen/ATen.h>
#include <torch/csrc/autograd/functions/accumulate_grad.h>

#include <unordered_set>

#include "core/tensor_id.h"
#include "step/fresh_gradients.h"
#include "step/graph_nodes.h"

namespace fulgur::detail {

namespace {

using torch::autograd::variable_list;

template <class Function>
struct CallingHook final : torch::autograd::FunctionPreHook {
  explicit CallingHook(Function called) : function(std::move(called)) {}
  variable_list operator()(const variable_list& gradients) override { return function(gradients); }
  Function function;
};

torch::Tensor divided_by(const torch::Tensor& gradient, double factor) { return gradient / factor; }
torch::Tensor multiplied_by(const torch::Tensor& gradient, double factor) {
  return gradient * factor;
}

// A GPU would round the factor to the gradient's type, and float16 cannot hold it.
torch::Tensor divided_by(const torch::Tensor& gradient, const torch::Tensor& factor) {
  return (gradient.to(at::promote_types(gradient.scalar_type(), at::kFloat)) / factor)
      .to(gradient.scalar_type());
}
torch::Tensor multiplied_by(const torch::Tensor& gradient, const torch::Tensor& factor) {
  return divided_by(gradient, factor.reciprocal());
}

variable_list divided(variable_list gradients, const Unscaling::Factor& factor) {
  for (torch::Tensor& gradient : gradients) {
    if (gradient.defined())
      gradient = std::visit([&](const auto& value) { return divided_by(gradient, value); }, factor);
  }
  return gradients;
}

/// Whether anything looks at the parameter's gradient during the pass.
bool has_gradient_hooks(const torch::Tensor& parameter, torch::autograd::Node& accumulator) {
  return !accumulator.tensor_pre_hooks().empty() || !accumulator.pre_hooks().empty() ||
         !accumulator.post_hooks().empty() || torch::autograd::impl::post_acc_grad_hooks(parameter);
}

}  // namespace

Unscaling::Unscaling(const torch::Tensor& loss, Parameters parameters, Factor factor)
    : factor_(std::move(factor)), roots_{torch::autograd::impl::gradient_edge(loss)} {
  const bool is_on_device = std::holds_alternative<torch::Tensor>(factor_);
  // A custom function's own backward pass may reach parameters that the loss's graph does not.
  std::unordered_set<const void*> of_parameters;
  std::unordered_set<const void*> of_unhooked;
  for (const torch::Tensor& parameter : parameters) {
    roots_.push_back(torch::autograd::impl::gradient_edge(parameter));
    torch::autograd::Node* accumulator = roots_.back().function.get();
    of_parameters.insert(accumulator);
    if (is_on_device && accumulator && !has_gradient_hooks(parameter, *accumulator) &&
        of_unhooked.insert(accumulator).second) {
      unhooked_.push_back(parameter);
      unhooked_ids_.insert(tensor_id(parameter));
    }
  }
  for (torch::autograd::Node* node : graph_nodes(roots_)) {
    if (of_unhooked.contains(node)) continue;
    if (dynamic_cast<torch::autograd::AccumulateGrad*>(node)) {
      unscale_leaf(*node, of_parameters.contains(node));
    } else if (!node->tensor_pre_hooks().empty() || !node->retains_grad_hooks().empty()) {
      unscale_for_hooks(*node);
    }
  }
}

void Unscaling::finish(Parameters parameters) {
  const auto& factor = std::get<torch::Tensor>(factor_);
  std::vector<torch::Tensor> scaled;
  for (const torch::Tensor& parameter : parameters) {
    if (unhooked_ids_.contains(tensor_id(parameter))) scaled.push_back(parameter);
  }
  divide_fresh_gradients(scaled, factor);
  add_flag(has_non_finite_gradient(scaled, factor.device()));
}

torch::Tensor Unscaling::overflowed_on_device() const {
  return flags_.size() == 1 ? flags_.front() : at::stack(flags_).any();
}

void Unscaling::add_flag(torch::Tensor flag) {
  const std::scoped_lock lock(flags_mutex_);
  flags_.push_back(std::move(flag));
}

void Unscaling::check(const torch::Tensor& gradient) {
  if (const auto* factor = std::get_if<torch::Tensor>(&factor_)) {
    add_flag(has_non_finite({gradient}, factor->device()));
  } else if (!is_finite(gradient)) {
    overflowed_ = true;
  }
}

Unscaling::~Unscaling() {
  for (const auto& [hooks, added] : added_)
    std::erase_if(*hooks, [ours = added](const auto& hook) { return hook.get() == ours; });
}

template <class Function>
void Unscaling::prepend(HookList& hooks, Function function) {
  hooks.insert(hooks.begin(), std::make_unique<CallingHook<Function>>(std::move(function)));
  added_.emplace_back(&hooks, hooks.front().get());
}

void Unscaling::unscale_leaf(torch::autograd::Node& accumulator, bool is_parameter) {
  // A tensor's hooks also run for a nested autograd::grad, whose result must keep the scale.
  HookList& of_tensor = accumulator.tensor_pre_hooks();
  prepend(of_tensor.empty() ? accumulator.pre_hooks() : of_tensor,
          [this, is_parameter](const variable_list& scaled) {
            variable_list gradients = divided(scaled, factor_);
            if (is_parameter && gradients[0].defined()) check(gradients[0]);
            return gradients;
          });
}

void Unscaling::unscale_for_hooks(torch::autograd::Node& node) {
  struct HookGradients {
    variable_list scaled;
    variable_list unscaled;
  };
  const auto shown = std::make_shared<HookGradients>();
  prepend(node.tensor_pre_hooks(), [this, shown](const variable_list& scaled) {
    *shown = {scaled, divided(scaled, factor_)};
    return shown->unscaled;
  });
  prepend(node.pre_hooks(), [this, shown](variable_list gradients) {
    const HookGradients before = std::exchange(*shown, {});
    for (size_t i = 0; i < gradients.size(); ++i) {
      if (!gradients[i].defined()) continue;
      // What the hooks only looked at goes on with the small values that unscaling has lost.
      const bool untouched =
          gradients[i].is_same(before.unscaled[i]) && gradients[i]._version() == 0;
      const auto rescale = [&](const auto& factor) { return multiplied_by(gradients[i], factor); };
      gradients[i] = untouched ? before.scaled[i] : std::visit(rescale, factor_);
    }
    return gradients;
  });
}

}  // namespace fulgur::detail
