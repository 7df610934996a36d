#include "fulgur/callbacks/monitors.h"

#include <fmt/format.h>

#include <algorithm>
#include <fstream>
#include <map>
#include <optional>
#include <unordered_map>

#include "core/fail.h"
#include "core/tensor_id.h"
#include "core/tensor_lists.h"
#include "core/text.h"
#include "fulgur/hooks/module.h"

namespace fulgur {

namespace {

void log_throughput(Context& context, const std::string& prefix) {
  const Throughput speed = context.throughput();
  context.log(prefix + "batches_per_second", speed.batches_per_second());
  context.log(prefix + "samples_per_second", speed.samples_per_second());
  for (const std::string& unit : speed.units())
    context.log(prefix + unit + "_per_second", speed.per_second(unit));
}

/// In at least float32, and on a GPU in one launch for each type.
std::vector<torch::Tensor> norm_of_each(const std::vector<torch::Tensor>& tensors, double order) {
  if (std::ranges::all_of(tensors, &torch::Tensor::is_cuda))
    return detail::norms_in_lists(tensors, order, torch::kFloat);
  std::vector<torch::Tensor> norms;
  norms.reserve(tensors.size());
  for (const torch::Tensor& tensor : tensors) {
    norms.push_back(
        torch::linalg_vector_norm(tensor, order, std::nullopt, /*keepdim=*/false,
                                  c10::promoteTypes(tensor.scalar_type(), torch::kFloat)));
  }
  return norms;
}

}  // namespace

void LearningRateMonitor::on_train_start(Context& context) {
  names_.clear();
  std::map<std::string, int> seen;
  for (size_t i = 0; i < context.num_optimizers(); ++i) {
    const torch::optim::Optimizer& optimizer = context.optimizer(i);
    std::string type = detail::type_name(typeid(optimizer));
    type.erase(0, type.rfind(':') + 1);
    const int earlier = seen[type]++;
    names_.push_back(earlier == 0 ? "lr-" + type : fmt::format("lr-{}-{}", type, earlier));
  }
}

void LearningRateMonitor::on_train_batch_start(BatchContext& batch) {
  for (size_t i = 0; i < names_.size(); ++i) {
    const auto& groups = batch.optimizer(i).param_groups();
    for (size_t group = 0; group < groups.size(); ++group) {
      batch.log(groups.size() == 1 ? names_[i] : fmt::format("{}/pg{}", names_[i], group + 1),
                groups[group].options().get_lr());
    }
  }
}

void ThroughputMonitor::on_train_batch_end(BatchEnd& end) { log_throughput(end, ""); }

void ThroughputMonitor::on_validation_epoch_end(EpochEnd& end) {
  if (!end.fitting()) log_throughput(end, "val_");
}

void ThroughputMonitor::on_test_epoch_end(EpochEnd& end) { log_throughput(end, "test_"); }

void ThroughputMonitor::on_predict_epoch_end(EpochEnd& end) { log_throughput(end, "predict_"); }

GradientNormMonitor::GradientNormMonitor(GradientNormMonitorOptions options) : options_(options) {
  detail::require_at_least("GradientNormMonitor", "every_n_steps", options.every_n_steps, 1);
  detail::require_at_least("GradientNormMonitor", "norm_type", options.norm_type, 1);
}

void GradientNormMonitor::on_before_optimizer_step(OptimizerStep& step) {
  if ((step.global_step() + 1) % options_.every_n_steps != 0) return;
  std::unordered_map<const void*, std::string> names;
  if (options_.per_parameter) {
    for (const auto& named : step.module().named_parameters())
      names[detail::tensor_id(named.value())] = named.key();
  }
  std::vector<const void*> owners;
  std::vector<torch::Tensor> gradients;
  for (const auto& group : step.optimizer(step.optimizer_idx()).param_groups()) {
    for (const torch::Tensor& parameter : group.params()) {
      const torch::Tensor& gradient = parameter.grad();
      if (!gradient.defined() || gradient.numel() == 0) continue;
      owners.push_back(detail::tensor_id(parameter));
      gradients.push_back(gradient.is_sparse() ? gradient.coalesce().values() : gradient);
    }
  }
  if (gradients.empty()) return;
  const std::vector<torch::Tensor> norms = norm_of_each(gradients, options_.norm_type);
  for (size_t i = 0; i < norms.size(); ++i) {
    if (const auto name = names.find(owners[i]); name != names.end())
      step.log("grad_norm/" + name->second, norms[i]);
  }
  step.log(
      step.num_optimizers() == 1 ? "grad_norm" : fmt::format("grad_norm-{}", step.optimizer_idx()),
      torch::linalg_vector_norm(torch::stack(norms), options_.norm_type));
}

MemoryMonitor::MemoryMonitor(MemoryMonitorOptions options) : options_(options) {
  detail::require_at_least("MemoryMonitor", "every_n_steps", options.every_n_steps, 1);
}

void MemoryMonitor::on_train_batch_end(BatchEnd& end) {
  if (end.global_step() % options_.every_n_steps != 0) return;
  std::ifstream status("/proc/self/status");
  if (!status) detail::fail("MemoryMonitor: /proc/self/status cannot be read; remove the callback");
  for (std::string line; std::getline(status, line);) {
    const bool now = line.starts_with("VmRSS:");
    if (now || line.starts_with("VmHWM:"))
      end.log(now ? "memory_mib" : "peak_memory_mib", std::stod(line.substr(6)) / 1024);
  }
}

}  // namespace fulgur
