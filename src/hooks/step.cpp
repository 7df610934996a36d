#include "fulgur/hooks/step.h"

#include <cmath>

#include "core/fail.h"
#include "core/tensors.h"
#include "hooks/run.h"

namespace fulgur {

namespace {

double single_number(std::string_view function, const torch::Tensor& value) {
  if (!value.defined() || value.numel() != 1) {
    detail::fail("Step::{}: needs a single number, but got {}; sum it first", function,
                 detail::describe(value));
  }
  return detail::read_number(value);
}

void check_loss_weight(double weight) {
  if (!std::isfinite(weight) || weight < 0) {
    detail::fail("Step::set_loss_weight: must be finite and not negative, but is {}", weight);
  }
}

bool is_timed(const detail::Run& run) {
  return run.stage == run.entry && !run.metrics.is_scratch();
}

detail::ManualDriver& driver(const detail::StepState& state, std::string_view function) {
  if (!state.manual) {
    detail::fail(
        "Step::{}: only for the training_step of a module made with automatic_optimization = "
        "false; otherwise, return the loss",
        function);
  }
  return *state.manual;
}

}  // namespace

Step::Step(detail::Run& run, const detail::BatchInfo& batch, detail::StepState& state)
    : BatchContext(run, batch), state_(state) {}

size_t Step::optimizer_idx() const { return state_.optimizer_idx; }

bool Step::verifying() const { return run().mode == detail::RunMode::trial; }

void Step::count(std::string_view unit, int64_t amount) {
  detail::require_at_least("Step::count", "the amount", amount, 0);
  if (is_timed(run())) run().clock.count(unit, amount);
}

void Step::count(std::string_view unit, const torch::Tensor& amount) {
  if (!run().compute.defers_reads || !amount.defined() || amount.numel() != 1) {
    count(unit, std::llround(single_number("count", amount)));
  } else if (is_timed(run())) {
    run().clock.count_later(unit, amount);
  }
}

void Step::set_loss_weight(double weight) {
  check_loss_weight(weight);
  state_.loss_weight = weight;
}

void Step::set_loss_weight(const torch::Tensor& weight) {
  if (!state_.defers_weight || !weight.defined() || weight.numel() != 1 ||
      weight.device() != run().compute.device) {
    return set_loss_weight(single_number("set_loss_weight", weight));
  }
  const torch::Tensor given = weight.detach().reshape({}).to(at::kDouble);
  run().metrics.visible().read_later(given, check_loss_weight);
  // Until that error comes, the batch does not count.
  state_.loss_weight.emplace(given.nan_to_num(0, 0, 0).clamp_min(0));
}

void Step::backward(const torch::Tensor& loss, BackwardOptions options) {
  detail::ManualDriver& manual = driver(state_, "backward");
  if (!options.optimizer && detail::count_losses(run().optimizers) > 1) {
    detail::fail(
        "Step::backward: with {} optimizers, specify which one the loss is for: backward(loss, "
        "{{.optimizer = 0}}); for one loss that trains them all, call share_loss in "
        "configure_optimizers",
        num_optimizers());
  }
  manual.backward(info(), loss, options, state_.weight_of(info()));
}

void Step::optimizer_step(size_t optimizer_idx) { optimizer_step(optimizer_idx, nullptr); }

void Step::optimizer_step(size_t optimizer_idx, const std::function<torch::Tensor()>& closure) {
  driver(state_, "optimizer_step").optimizer_step(optimizer_idx, closure, state_.weight_of(info()));
}

}  // namespace fulgur
