#include "verify/play.h"

#include <torch/csrc/autograd/functions/accumulate_grad.h>

#include <unordered_set>

#include "loop/training_step.h"

namespace fulgur::detail {

namespace {

/// Keeps gradients out of tensors that no Snapshot knows of.
class OutsideGradients {
 public:
  OutsideGradients(Run& run, const torch::Tensor& loss) {
    std::unordered_set<const void*> ours;
    for (const torch::Tensor& parameter : run.module.parameters()) {
      ours.insert(parameter.unsafeGetTensorImpl());
    }
    for (ManagedOptimizer& optimizer : run.optimizers) {
      for (const torch::Tensor& tensor : optimizer.parameters()) {
        ours.insert(tensor.unsafeGetTensorImpl());
      }
    }
    for (const torch::Tensor& leaf : gradient_leaves(loss)) {
      if (ours.contains(leaf.unsafeGetTensorImpl())) continue;
      set_aside_.emplace_back(leaf, std::exchange(leaf.mutable_grad(), {}));
    }
  }
  OutsideGradients(const OutsideGradients&) = delete;
  OutsideGradients& operator=(const OutsideGradients&) = delete;
  ~OutsideGradients() {
    for (auto& [leaf, gradient] : set_aside_) leaf.mutable_grad() = gradient;
  }

 private:
  std::vector<std::pair<torch::Tensor, torch::Tensor>> set_aside_;
};

class PlayedDriver final : public ManualDriver {
 public:
  PlayedDriver(Run& run, const Player& player) : run_(run), player_(player) {}

  void backward(const BatchInfo& /*batch*/, const torch::Tensor& loss,
                const BackwardOptions& options, double /*weight*/) override {
    check_loss("Step::backward", loss);
    loss_ = loss.detach();
    player_.on_loss(loss, [&] {
      std::vector<torch::Tensor> only;
      if (options.optimizer) {
        std::ranges::copy_if(run_.optimizer(*options.optimizer).parameters(),
                             std::back_inserter(only), &torch::Tensor::requires_grad);
        if (only.empty()) return;
      }
      outside_.push_back(std::make_unique<OutsideGradients>(run_, loss));
      loss.backward({}, options.retain_graph, /*create_graph=*/false,
                    only.empty() ? std::nullopt : std::optional<at::TensorList>(only));
    });
  }

  void optimizer_step(size_t index, const ManagedOptimizer::Closure& closure,
                      double /*weight*/) override {
    ManagedOptimizer& optimizer = run_.optimizer(index);
    if (closure) closure();
    if (player_.on_step) player_.on_step(index, loss_);
    optimizer.zero_grad();
  }

  ~PlayedDriver() override {
    while (!outside_.empty()) outside_.pop_back();
  }

 private:
  Run& run_;
  const Player& player_;
  torch::Tensor loss_;
  /// Until the step ends, since it may read the gradient of an input.
  std::vector<std::unique_ptr<OutsideGradients>> outside_;
};

}  // namespace

Output play(Run& run, const BatchInfo& batch, const Player& player) {
  const torch::AutoGradMode with_grad(true);
  PlayedDriver driver(run, player);
  if (!run.module.module_options().automatic_optimization) {
    return call_training_step(run, batch, {.manual = &driver}).output;
  }
  Output output;
  for (size_t i = 0; i < run.optimizers.size(); ++i) {
    run.optimizers[i].zero_grad();
    const OnlyOptimizer others_off(run.optimizers, i);
    const StepResult result = call_training_step(run, batch, {.optimizer_idx = i});
    output = result.output;
    if (!result.loss.defined() || result.weight == 0) continue;
    driver.backward(batch, result.loss, {}, 1);
    driver.optimizer_step(i, nullptr, /*weight=*/1);
  }
  return output;
}

std::vector<torch::Tensor> gradient_leaves(const torch::Tensor& loss) {
  using torch::autograd::Node;
  if (!loss.grad_fn()) return {loss};
  std::vector<torch::Tensor> leaves;
  std::vector<Node*> open{loss.grad_fn().get()};
  std::unordered_set<const Node*> seen;
  while (!open.empty()) {
    Node* node = open.back();
    open.pop_back();
    if (const auto* sink = dynamic_cast<torch::autograd::AccumulateGrad*>(node)) {
      leaves.push_back(sink->variable);
    }
    for (const auto& edge : node->next_edges()) {
      if (edge.function && seen.insert(edge.function.get()).second) {
        open.push_back(edge.function.get());
      }
    }
  }
  return leaves;
}

Batch copy_of(const Batch& batch) {
  return batch.map([](const torch::Tensor& tensor) {
    return tensor.detach().clone().requires_grad_(tensor.requires_grad());
  });
}

bool has_nonzero_gradient(const torch::Tensor& parameter) {
  const torch::Tensor& gradient = parameter.grad();
  return gradient.defined() &&
         (gradient.is_sparse() ? gradient._values() : gradient).any().item<bool>();
}

std::string current_error() {
  std::string text = "an exception of unknown type";
  try {
    throw;
  } catch (const c10::Error& error) {
    text = error.what_without_backtrace();
  } catch (const std::exception& error) {
    text = error.what();
  } catch (...) {
    return text;
  }
  return text.substr(0, text.find('\n'));
}

}  // namespace fulgur::detail
