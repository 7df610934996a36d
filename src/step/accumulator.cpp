#include "step/accumulator.h"

#include <ATen/ATen.h>

#include <string>

namespace fulgur::detail {

DeviceScalar GradientAccumulator::add_batch(const DeviceScalar& weight) {
  if (weight.is_on_device() && !first_weight_.is(0)) move_weights_to(weight.device());
  first_weight_ = first_weight_.or_else(weight);
  total_weight_ = total_weight_ + weight;
  return averages_ ? ratio(weight, first_weight_) : 1;
}

void GradientAccumulator::keep_loss(torch::Tensor loss, bool closes_window) {
  // A window that stays open must not keep the loss alive past its batch.
  loss_ = closes_window ? std::move(loss) : loss.detach().clone();
}

void GradientAccumulator::swap_gradients(Parameters parameters) {
  set_aside_.resize(parameters.size());
  for (size_t i = 0; i < parameters.size(); ++i)
    std::swap(parameters[i].mutable_grad(), set_aside_[i]);
}

torch::Tensor GradientAccumulator::close() {
  opened_ = false;
  first_weight_ = total_weight_ = 0;
  set_aside_.clear();
  return std::exchange(loss_, {});
}

State GradientAccumulator::save(Parameters parameters) const {
  State gradients;
  for (size_t i = 0; opened_ && i < parameters.size(); ++i) {
    const torch::Tensor& gradient = i < set_aside_.size() ? set_aside_[i] : parameters[i].grad();
    if (gradient.defined()) gradients.set(std::to_string(i), gradient);
  }
  State saved{{"first_weight", first_weight_.read()},
              {"total_weight", total_weight_.read()},
              {"gradients", gradients}};
  if (total_weight_.is_on_device()) saved.set("on_device", true);
  if (loss_.defined()) saved.set("loss", loss_);
  return saved;
}

void GradientAccumulator::absorb(const State& saved, Parameters parameters,
                                 std::optional<torch::Device> device) {
  const bool on_device = device && saved.contains("on_device");
  if (!saved.contains("loss") || (!on_device && saved.get<double>("total_weight") == 0)) return;
  const auto first_weight = saved.get<double>("first_weight");
  first_weight_ = first_weight_.or_else(first_weight);
  total_weight_ = total_weight_ + saved.get<double>("total_weight");
  loss_ = saved.get<torch::Tensor>("loss");
  add_gradients(saved.get<State>("gradients"), first_weight, parameters);
  // Back to where they were, since a GPU rounds differently with a number from the host.
  if (on_device) move_weights_to(*device);
}

void GradientAccumulator::move_weights_to(torch::Device device) {
  first_weight_ = DeviceScalar(first_weight_.on(device));
  total_weight_ = DeviceScalar(total_weight_.on(device));
}

void GradientAccumulator::add_gradients(const State& gradients, double unit,
                                        Parameters parameters) const {
  const double factor = averages_ ? ratio(unit, first_weight_).read() : 1;
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (!gradients.contains(std::to_string(i))) continue;
    const torch::Tensor& parameter = parameters[i];
    auto gradient = gradients.get<torch::Tensor>(std::to_string(i));
    // The restore has said so if the optimizer has other parameters now.
    if (gradient.sizes() != parameter.sizes()) continue;
    gradient = gradient.is_sparse() ? gradient.to(parameter.device(), parameter.scalar_type())
                                    : at::empty_like(parameter).copy_(gradient);
    gradient = gradient * factor;
    parameter.mutable_grad() = parameter.grad().defined() ? parameter.grad() + gradient : gradient;
  }
}

}  // namespace fulgur::detail
