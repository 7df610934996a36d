#include "step/fresh_gradients.h"

#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>
#include <torch/csrc/autograd/variable.h>

#include <map>
#include <optional>
#include <utility>

#include "core/tensor_id.h"
#include "core/tensor_lists.h"
#include "core/tensors.h"
#include "optim/fused_step.h"

namespace fulgur::detail {

namespace {

/// Whether the kernels for lists can walk a parameter's gradient as they do the parameter.
bool fits_lists(const torch::Tensor& parameter, const torch::Tensor& gradient) {
  return has_fused_type(gradient) && gradient.layout() == at::kStrided &&
         gradient.is_non_overlapping_and_dense() && same_layout(parameter, gradient);
}

torch::Tensor zeroed_unless(const torch::Tensor& counts, const torch::Tensor& gradient) {
  if (!gradient.is_sparse()) return at::where(counts, gradient, 0);
  torch::Tensor copy = gradient.clone();
  copy._values().masked_fill_(counts.logical_not(), 0);
  return copy;
}

/// Gradients of one type.
struct Additions {
  Tensors sums;
  Tensors terms;
  Tensors new_sums;

  void add(const torch::Tensor& counts) const {
    if (!new_sums.empty()) at::_foreach_zero_(new_sums);
    if (counts.defined()) {
      // At a rate of -1 this is a sum, and the only one for lists that the device can call off.
      at::_fused_sgd_(sums, terms, {}, /*weight_decay=*/0, /*momentum=*/0, /*lr=*/-1.0,
                      /*dampening=*/0, /*nesterov=*/false, /*maximize=*/false,
                      /*is_first_step=*/false, /*grad_scale=*/std::nullopt,
                      /*found_inf=*/counts.logical_not().to(at::kFloat));
    } else {
      at::_foreach_add_(sums, terms);
    }
    // These kernels may count no version, by which a strategy sees that what it sent has changed.
    for (const torch::Tensor& sum : sums) torch::autograd::impl::bump_version(sum);
  }
};

}  // namespace

FreshGradients::~FreshGradients() {
  for (const auto& [id, earlier] : earlier_) earlier.parameter.mutable_grad() = earlier.gradient;
}

void FreshGradients::set_aside(Parameters parameters) {
  for (const torch::Tensor& parameter : parameters) {
    if (earlier_.try_emplace(tensor_id(parameter), Earlier{parameter, parameter.grad()}).second)
      parameter.mutable_grad().reset();
  }
}

Tensors FreshGradients::accumulate(Parameters parameters, const torch::Tensor& counts) {
  const at::NoGradGuard no_grad;
  Tensors accumulated;
  std::map<at::ScalarType, Additions> lists;
  for (const torch::Tensor& parameter : parameters) {
    const auto entry = earlier_.extract(tensor_id(parameter));
    if (entry.empty()) continue;
    accumulated.push_back(parameter);
    torch::Tensor& sum = parameter.mutable_grad();
    const torch::Tensor fresh = std::exchange(sum, entry.mapped().gradient);
    if (!fresh.defined()) continue;
    if (!sum.defined() && !counts.defined()) {
      sum = fresh;
    } else if (fits_lists(parameter, fresh) &&
               (!sum.defined() || (fits_lists(parameter, sum) && sum.dtype() == fresh.dtype()))) {
      Additions& list = lists[fresh.scalar_type()];
      if (!sum.defined()) list.new_sums.push_back(sum = at::empty_like(fresh));
      list.sums.push_back(sum);
      list.terms.push_back(fresh);
    } else {
      const torch::Tensor term = counts.defined() ? zeroed_unless(counts, fresh) : fresh;
      // A sum takes a sparse tensor only on its right.
      sum = !sum.defined() ? term : (term.is_sparse() ? sum + term : term + sum);
    }
  }
  for (const auto& [type, list] : lists) list.add(counts);
  return accumulated;
}

void divide_fresh_gradients(Parameters parameters, const torch::Tensor& divisor) {
  const at::NoGradGuard no_grad;
  Tensors wide;
  Tensors copied;
  Tensors originals;
  Tensors copies;
  for (const torch::Tensor& parameter : parameters) {
    torch::Tensor& gradient = parameter.mutable_grad();
    if (!gradient.defined()) continue;
    if (!fits_lists(parameter, gradient)) {
      gradient = gradient.clone();
    } else if (c10::isReducedFloatingType(gradient.scalar_type())) {
      originals.push_back(std::exchange(gradient, at::empty_like(gradient)));
      copies.push_back(gradient);
    } else {
      wide.push_back(parameter);
      continue;
    }
    copied.push_back(parameter);
  }
  copy_in_lists(copies, std::exchange(originals, {}));
  divide_gradients(copied, DeviceScalar(divisor));
  for (const auto& [type, alike] : by_type(wide)) {
    Tensors gradients;
    for (const torch::Tensor& parameter : alike) gradients.push_back(parameter.grad());
    for (size_t i = 0; torch::Tensor& quotient : at::_foreach_div(gradients, divisor.to(type)))
      alike[i++].mutable_grad() = std::move(quotient);
  }
}

}  // namespace fulgur::detail
