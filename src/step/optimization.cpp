#include "step/optimization.h"

#include <algorithm>
#include <functional>

#include "core/fail.h"
#include "hooks/notify.h"
#include "optim/optimizer_backup.h"
#include "step/unscaling.h"

namespace fulgur::detail {

OptimizerSet& Optimization::set_of(size_t optimizer_idx, std::string_view function) {
  if (const std::optional<size_t> first = run_.optimizer(optimizer_idx).shares_loss_of()) {
    fail(
        "Step::{0}: optimizer {1} shares the loss of optimizer {2}, so the call for optimizer {2} "
        "covers both; make only that one",
        function, optimizer_idx, *first);
  }
  return *std::ranges::find(sets_, optimizer_idx, &OptimizerSet::first);
}

void Optimization::zero_grad(size_t optimizer_idx) {
  for (const size_t index : set_of(optimizer_idx).members()) {
    notify(run_, &Hooks::on_before_zero_grad, {run_, index});
    run_.optimizer(index).zero_grad();
  }
}

void Optimization::backward(const BatchInfo& batch, const torch::Tensor& loss, size_t optimizer_idx,
                            const BackwardRequest& request) {
  const BackwardPass pass(loss, request.only, request.retain_graph);
  if (probe_) return probe_->backward(pass);
  if (!guard_.accepts(loss, request.counts)) return;
  if (pass.all_frozen())
    fail("Step::backward: all parameters of optimizer {} are frozen", optimizer_idx);
  const auto call_hooks = [&](void (Hooks::*hook)(Backward&)) {
    run_.metrics.visible().log_only_if(
        request.counts, [&] { notify(run_, hook, {run_, batch, loss, optimizer_idx}); });
  };
  call_hooks(&Hooks::on_before_backward);
  {
    const WorkClock::Scope stepping(run_.clock, Phase::step);
    BackwardShare share{.optimizer_idx = optimizer_idx,
                        .unit = request.unit,
                        .closes_window = request.closes_window,
                        .counts = request.counts};
    if (run_.module.module_options().automatic_optimization)
      share.parameters = set_of(optimizer_idx).parameters();
    if (scales_on_device(optimizer_idx) || request.counts.defined()) {
      run_on_device(pass, share, request.scale);
    } else {
      run_on_host(pass, share, request.scale);
    }
  }
  call_hooks(&Hooks::on_after_backward);
}

void Optimization::run_on_host(const BackwardPass& pass, const BackwardShare& share,
                               DeviceScalar scale) {
  std::optional<Unscaling> unscaling;
  if (!sets_.empty() && set_of(share.optimizer_idx).loss_scale()) {
    OptimizerSet& set = set_of(share.optimizer_idx);
    scale = scale * set.loss_scale()->factor;
    unscaling.emplace(pass.loss(), set.parameters(), set.loss_scale()->factor);
  }
  run_.strategy->backward(share, [&] { pass.run(scale); });
  if (unscaling && unscaling->overflowed()) note_overflow(share.optimizer_idx);
}

torch::Tensor Optimization::reduce_gradients(LocalGradients gradients, WindowStatus& status) {
  const size_t index = gradients.optimizer_idx;
  Record& record = records_[index];
  gradients.parameters = set_of(gradients.optimizer_idx).parameters();
  status.dropped = guard_.dropped();
  status.overflowed = record.overflowed;
  torch::Tensor loss = run_.strategy->reduce_gradients(std::move(gradients), status);
  if (status.dropped) guard_.drop();
  record.window_counts = status.weight.counts();
  // A loss that is not finite on one rank may have left all gradients finite.
  if (guard_.gate().defined()) run_.group().all_reduce(guard_.gate(), Combine::max);
  if (scales_on_device(index)) run_.group().all_reduce(overflow_flag(index), Combine::max);
  record.overflowed = status.overflowed && !status.dropped;
  return loss;
}

bool Optimization::check_overflow(size_t optimizer_idx) {
  OptimizerSet& set = set_of(optimizer_idx);
  Record& record = records_[optimizer_idx];
  const torch::Tensor* parameter = find_non_finite_gradient(set.parameters());
  const bool overflowed = std::exchange(record.overflowed, false) || parameter;
  if (overflowed) {
    record.overflows->add(
        set.loss_scale()->factor, run_.progress.global_step, run_.group().rank(),
        [&] { return parameter ? parameter_name(run_.module, *parameter) : "a parameter"; });
  }
  set.loss_scale()->update(overflowed);
  return !overflowed;
}

void Optimization::warn_if_never_stepped() const {
  for (size_t i = 0; i < records_.size() && run_.group().rank() == 0; ++i) {
    const Record& record = records_[i];
    if (record.has_stepped) continue;
    // A step that accumulates by hand may have ended before its first update. Only the weights can
    // tell, since SGD leaves their versions alone; sharded ones cannot be read on one rank.
    const bool applied_overflow = has_overflowed(i) && !run_.strategy->shards_parameters() &&
                                  !std::ranges::all_of(run_.optimizer(i).parameters(), is_finite);
    if (record.overflows->count > 0) {
      warn(
          "fit: optimizer {} trained nothing: under float16_mixed a gradient was not finite in "
          "each of its {} steps, so all were skipped; run in float32 to find a NaN, or use "
          "bf16_mixed",
          i, record.overflows->count);
    } else if (applied_overflow || run_.optimizer(i).scheduler().misses_updates()) {
      // An interrupted step may have been accumulating towards its first update.
      if (run_.module.module_options().automatic_optimization || run_.stop.interrupted()) continue;
      warn(
          "fit: Step::optimizer_step was never called for optimizer {}, so {}; call it in place of "
          "the optimizer's own step()",
          i,
          applied_overflow ? "a float16 overflow was not skipped" : "its schedule did not advance");
    }
  }
}

bool Optimization::prepare_gradients(size_t optimizer_idx) {
  OptimizerSet& set = set_of(optimizer_idx);
  const bool is_scaled = set.loss_scale() && !guard_.dropped();
  torch::Tensor is_applied;
  const auto may_step = [&] {
    if (!guard_.gates_steps())
      return is_scaled ? check_overflow(optimizer_idx) : guard_.accepts(set.parameters());
    is_applied = make_gate(optimizer_idx);
    return true;
  };
  if (!run_.strategy->check_gradients(set.parameters(), may_step)) {
    refused_ = true;
    return false;
  }
  run_.metrics.visible().log_only_if(is_applied, [&] {
    const WorkClock::Scope in_hooks(run_.clock, Phase::hooks);
    for (const size_t index : set.members())
      notify(run_, &Hooks::on_before_optimizer_step, {run_, index});
  });
  set.clip_with_step(*run_.strategy);
  return true;
}

ManagedOptimizer& Optimization::begin_step(size_t optimizer_idx) {
  ManagedOptimizer& optimizer = run_.optimizer(optimizer_idx);
  if (run_.mode == RunMode::normal && run_.group().rank() == 0)
    optimizer.scheduler().warn_of_misuse();
  return optimizer;
}

void Optimization::step(size_t optimizer_idx) {
  for (const size_t index : set_of(optimizer_idx).members()) {
    ManagedOptimizer& optimizer = begin_step(index);
    std::optional<OptimizerBackup> backup;
    if (OptimizerBackup::is_needed(optimizer.optimizer()) &&
        std::ranges::any_of(optimizer.parameters(), is_frozen))
      backup.emplace(optimizer.optimizer(), /*with_state=*/false);
    run_.strategy->update(optimizer, [&] { optimizer.step(nullptr, gate_of(index)); });
    if (backup) backup->restore_frozen();
    records_[index].has_stepped = applied_ = true;
  }
}

void Optimization::probe_update(size_t optimizer_idx) {
  for (const size_t index : set_of(optimizer_idx).members()) probe_->update(index);
}

void Optimization::step(size_t optimizer_idx, const torch::Tensor& first_loss,
                        c10::function_ref<torch::Tensor()> closure) {
  const std::span<const size_t> members = set_of(optimizer_idx).members();
  for (const size_t index : members) step_one(index, first_loss, closure, members.size() > 1);
}

void Optimization::step_one(size_t optimizer_idx, const torch::Tensor& first_loss,
                            c10::function_ref<torch::Tensor()> closure, bool shares_loss) {
  struct StepSkipped {};
  ManagedOptimizer& optimizer = begin_step(optimizer_idx);
  Record& record = records_[optimizer_idx];
  std::optional<OptimizerBackup> backup;
  if (OptimizerBackup::is_needed(optimizer.optimizer()))
    backup.emplace(optimizer.optimizer(), record.evaluates_again);

  bool first = true;
  const auto evaluate = [&] {
    if (std::exchange(first, false) && first_loss.defined() && (!backup || backup->is_current()))
      return first_loss;
    if (shares_loss) {
      fail(
          "fit: optimizer {} evaluates the loss again in its step, so it cannot share a loss; "
          "leave it out of share_loss",
          optimizer_idx);
    }
    record.evaluates_again = true;
    if (backup) {
      backup->keep_state();
      backup->restore_frozen();
    }
    // The batch has been logged and counted once.
    const RunMetrics::Scratch scratch(run_.metrics);
    const torch::AutoGradMode with_grad(true);
    zero_grad(optimizer_idx);
    torch::Tensor loss = closure();
    if (!prepare_gradients(optimizer_idx)) throw StepSkipped();
    // A gate that has shut cannot stop an optimizer in the middle of its step.
    guard_.settle();
    return loss;
  };
  try {
    // By reference, so that LibTorch's closure type allocates nothing.
    run_.strategy->update(optimizer,
                          [&] { optimizer.step(std::cref(evaluate), gate_of(optimizer_idx)); });
  } catch (const StepSkipped&) {
    if (backup) backup->restore();
    return;
  } catch (...) {
    if (backup) backup->restore();
    throw;
  }
  if (backup) backup->restore_frozen();
  record.has_stepped = applied_ = true;
}

}  // namespace fulgur::detail
