#include <ATen/ops/zeros.h>

#include <set>

#include "core/fail.h"
#include "loop/autocast.h"
#include "loop/optimization.h"
#include "loop/training_step.h"

namespace fulgur::detail {

namespace {

/// Every batch is a window of its own, in which the step calls backward and optimizer_step.
///
/// On several ranks, those calls may differ: a rank can skip its batch or have none. So each call
/// is announced, and a rank that has not made it joins in with what it has.
class ManualOptimization final : public Optimization, private ManualDriver {
 public:
  using Optimization::Optimization;

  size_t outputs_per_batch() const override { return 1; }

  void run_batch(const BatchInfo& batch, WindowEnd* end, std::span<Output> outputs) override {
    outputs[0] = call_training_step(run_, batch, {.manual = this}).output;
    close_window(*end);
  }

  void close_window(WindowEnd& end) override {
    if (run_.group->is_shared()) announce(std::nullopt, 0, end);
    guard_.end_window();
  }

 private:
  /// Calls are numbered so that the usual order of a step is ascending.
  static int64_t backward_call(size_t optimizer) { return 2 * static_cast<int64_t>(optimizer); }
  static int64_t step_call(size_t optimizer) { return backward_call(optimizer) + 1; }

  /// Joins the others' calls until it is the turn of `own`, or with none until all are done.
  /// Returns the total weight behind `own`.
  double announce(std::optional<int64_t> own, double weight, WindowEnd& end) {
    const int64_t calls = backward_call(std::max<size_t>(run_.optimizers.size(), 1));
    while (true) {
      const torch::Tensor votes = at::zeros(calls + 3, at::kDouble);
      auto* counts = votes.mutable_data_ptr<double>();
      if (own) counts[*own] = weight;
      counts[calls] = end.had_batch ? 1 : 0;
      counts[calls + 1] = end.has_more ? 1 : 0;
      counts[calls + 2] = end.idle ? 1 : 0;
      run_.group->all_reduce(votes, Combine::sum);

      const int64_t first =
          std::find_if(counts, counts + calls, [](double count) { return count > 0; }) - counts;
      if (first == calls)
        end = {.had_batch = counts[calls] > 0,
               .has_more = counts[calls + 1] > 0,
               .idle = counts[calls + 2] > 0};
      if (first == calls || first == own) return counts[first];
      if (first % 2 == 1) apply(first / 2, /*weight=*/0);
    }
  }

  void backward(const BatchInfo& batch, const torch::Tensor& loss, const BackwardOptions& options,
                double weight) override {
    const size_t index = options.optimizer.value_or(0);
    std::optional<Parameters> only;
    if (options.optimizer) only = run_.optimizer(index).parameters();
    scaled_.insert(index);
    if (weight == 0) return;
    check_loss("Step::backward", loss);
    const WorkClock::Scope in_hooks(run_.clock, Phase::hooks);
    const Autocast in_full_precision(run_, false);
    double scale = 1;
    if (WindowEnd unused; run_.group->is_shared()) {
      const double total = announce(backward_call(index), weight, unused);
      if (is_mean()) scale = weight / total;
    }
    Optimization::backward(batch, loss, index,
                           {.scale = scale, .only = only, .retain_graph = options.retain_graph});
  }

  void optimizer_step(size_t index, const ManagedOptimizer::Closure& closure,
                      double weight) override {
    run_.optimizer(index);
    if (closure && run_.group->is_shared()) {
      fail(
          "Step::optimizer_step: a closure works on several ranks only under automatic "
          "optimization");
    }
    const torch::Tensor loss = closure ? closure() : torch::Tensor();
    const Autocast in_full_precision(run_, false);
    if (WindowEnd unused; run_.group->is_shared()) announce(step_call(index), 1, unused);
    apply(index, weight, loss, closure);
  }

  void apply(size_t index, double weight, const torch::Tensor& loss = {},
             const ManagedOptimizer::Closure& closure = nullptr) {
    const WorkClock::Scope optimizing(run_.clock, Phase::optimizer);
    ManagedOptimizer& optimizer = run_.optimizer(index);
    // Gradients from loss.backward(), or set by hand, lack the factors that Step::backward applies.
    const bool by_hand = !scaled_.contains(index);
    if (by_hand && optimizer.loss_scale())
      divide_gradients(optimizer.parameters(), 1 / optimizer.loss_scale()->factor);
    if (run_.group->is_shared()) {
      const bool weighs = by_hand && is_mean() && weight > 0;
      share_gradients(index, weighs ? weight : 1, {.weight = weighs ? weight : 0},
                      /*average=*/true);
    }
    if (prepare_gradients(index)) {
      if (closure) {
        step(index, loss, [&] {
          const Autocast as_in_the_step(run_, true);
          return closure();
        });
      } else {
        optimizer.step(nullptr, guard_.gate());
      }
    }
    zero_grad(index);
    optimizer.advance(Interval::step);
  }

  std::set<size_t> scaled_;  ///< The optimizers whose gradients come from Step::backward.
};

}  // namespace

std::unique_ptr<Optimization> make_manual_optimization(Run& run, NonFinite policy) {
  return std::make_unique<ManualOptimization>(run, policy);
}

}  // namespace fulgur::detail
