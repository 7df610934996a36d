#include "step/forward.h"

#include <string>
#include <utility>

#include "core/fail.h"
#include "core/tensors.h"
#include "step/autocast.h"

namespace fulgur::detail {

bool is_loss(const torch::Tensor& tensor) {
  return tensor.defined() && tensor.numel() == 1 && tensor.requires_grad();
}

torch::Tensor loss_in(const Output& output) {
  if (output.kind() == Tree::Kind::tensor) return output.tensor();
  if (!output.contains("loss")) return {};
  const Tree loss = output["loss"];
  return loss.kind() == Tree::Kind::tensor ? loss.tensor() : torch::Tensor();
}

void check_loss(std::string_view source, const torch::Tensor& loss) {
  if (is_loss(loss)) return;
  if (!loss.defined() || loss.numel() != 1) {
    fail("{}: the loss must be a scalar, but is {}; reduce it, as with mean()", source,
         describe(loss));
  }
  fail(
      "{}: the loss depends on no trainable parameter, so it has no gradient; look for detach(), "
      "item(), NoGradGuard or frozen parameters",
      source);
}

void weigh_logged(Run& run, const DeviceScalar& weight) {
  MetricStore& store = run.metrics.visible();
  weight.is_on_device() ? store.weigh_later(weight.on(weight.device()))
                        : store.weigh(weight.on_host());
}

ForwardResult training_forward(Run& run, const BatchInfo& batch, StepState state) {
  const WorkClock::Scope stepping(run.clock, Phase::step);
  const Autocast mixed(run.compute, true);
  Step step(run, batch, state);
  const bool automatic = state.manual == nullptr;
  Output output = run.module.training_step(batch.batch, step);
  torch::Tensor loss = automatic ? loss_in(output) : torch::Tensor();
  // Only the text is kept for the error, so that training_step_end can free the tensors.
  const std::string lossless =
      automatic && !loss.defined() && !output.empty() ? output.to_string() : "";
  output = run.module.training_step_end(std::move(output), step);
  DeviceScalar weight = state.weight_of(batch);
  weigh_logged(run, weight);

  if (automatic) {
    if (torch::Tensor later = loss_in(output); is_loss(later)) loss = std::move(later);
    if (state.resting && loss.defined() && !loss.requires_grad())
      return {.output = detached(output), .loss = {}, .weight = weight};
    // Only the weight can tell whether a loss without a gradient is a fault.
    if (loss.defined() && !is_loss(loss)) weight = weight.read();
    if (loss.defined() && !weight.is(0)) check_loss("training_step", loss);
    if (!loss.defined() && !lossless.empty()) {
      fail(
          "training_step: no loss in {}; return the loss tensor, a dict with a \"loss\" entry, or "
          "nothing to skip the batch",
          lossless);
    }
  }
  return {.output = detached(output), .loss = std::move(loss), .weight = weight};
}

}  // namespace fulgur::detail
