#include "checkpoint/weights.h"

#include "core/fail.h"
#include "core/tensors.h"
#include "core/text.h"

namespace fulgur::detail {

namespace {

/// Floating-point types convert into each other, as they do in PyTorch.
bool fits(const StoredWeight& stored, const torch::Tensor& weight) {
  const bool converts = c10::isFloatingType(stored.type) && weight.is_floating_point();
  return weight.sizes() == stored.shape && stored.layout == weight.layout() &&
         (converts || stored.type == weight.scalar_type());
}

}  // namespace

StoredWeight stored_weight(const torch::Tensor& tensor) {
  return {.type = tensor.scalar_type(),
          .shape = tensor.sizes().vec(),
          .copy_to = [tensor](const torch::Tensor& target) { overwrite(target, tensor); },
          .layout = tensor.layout()};
}

std::map<std::string, torch::Tensor> named_weights(const torch::nn::Module& module) {
  std::map<std::string, torch::Tensor> weights;
  for (const auto& tensors : {module.named_parameters(), module.named_buffers()}) {
    for (const auto& named : tensors) weights.emplace(named.key(), named.value());
  }
  return weights;
}

LoadReport match_weights(const torch::nn::Module& module, const StoredWeights& stored,
                         const std::filesystem::path& path, bool strict) {
  const std::map<std::string, torch::Tensor> weights = named_weights(module);
  LoadReport report;
  std::vector<std::string> differences;
  for (const auto& [name, weight] : weights) {
    const auto found = stored.find(name);
    if (found == stored.end()) {
      report.missing.push_back(name);
    } else if (!fits(found->second, weight)) {
      report.misshapen.push_back(name);
      differences.push_back(fmt::format("{} ({}[{}] in the file, {} in the model)", name,
                                        c10::toString(found->second.type),
                                        fmt::join(found->second.shape, ", "), describe(weight)));
    }
  }
  for (const auto& entry : stored) {
    if (!weights.contains(entry.first)) report.extra.push_back(entry.first);
  }
  if (strict && !report.ok()) {
    fail(
        "\"{}\" is for another model, which is left as it was\n  missing from the file: {}\n  "
        "extra in the file: {}\n"
        "  misshapen: {}\nTo load what matches, call load_weights with {{.strict = false}}",
        path.string(), join_names(report.missing), join_names(report.extra),
        join_names(differences));
  }
  return report;
}

void copy_weights(torch::nn::Module& module, const StoredWeights& stored) {
  for (const auto& [name, weight] : named_weights(module)) {
    const auto found = stored.find(name);
    if (found != stored.end() && fits(found->second, weight)) found->second.copy_to(weight);
  }
}

}  // namespace fulgur::detail
