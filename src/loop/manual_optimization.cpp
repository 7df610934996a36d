#include "loop/optimization.h"
#include "loop/training_step.h"

namespace fulgur::detail {

namespace {

/// Every batch is a window of its own, in which the step calls backward and optimizer_step.
class ManualOptimization final : public Optimization, private ManualDriver {
 public:
  using Optimization::Optimization;

  size_t outputs_per_batch() const override { return 1; }

  void begin_window() override { guard_.begin_window(); }

  void run_batch(const BatchInfo& batch, bool /*closes_window*/,
                 std::span<Output> outputs) override {
    outputs[0] = call_training_step(run_, batch, {.manual = this}).output;
    close_window();
  }

  void close_window() override { guard_.end_window(); }

 private:
  void backward(const BatchInfo& batch, const torch::Tensor& loss,
                const BackwardOptions& options) override {
    check_loss("Step::backward", loss);
    const WorkClock::Scope in_hooks(run_.clock, Phase::hooks);
    std::optional<Parameters> only;
    if (options.optimizer) only = run_.optimizer(*options.optimizer).parameters();
    Optimization::backward(batch, loss, 1, options.optimizer.value_or(0), only,
                           options.retain_graph);
  }

  void optimizer_step(size_t index, const ManagedOptimizer::Closure& closure) override {
    ManagedOptimizer& optimizer = run_.optimizer(index);
    const torch::Tensor loss = closure ? closure() : torch::Tensor();
    const WorkClock::Scope optimizing(run_.clock, Phase::optimizer);
    if (prepare_gradients(index)) {
      if (closure) {
        step(index, loss, closure);
      } else {
        optimizer.step(nullptr);
      }
    }
    zero_grad(index);
    optimizer.advance(Interval::step);
  }
};

}  // namespace

std::unique_ptr<Optimization> make_manual_optimization(Run& run, NonFinite policy) {
  return std::make_unique<ManualOptimization>(run, policy);
}

}  // namespace fulgur::detail
