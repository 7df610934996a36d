// Compares an imported model with what fixtures/reference.py recorded in PyTorch. The tests use it
// on small models, and tests/interchange on real ones.
#pragma once

#include <torch/torch.h>

#include <fstream>
#include <map>
#include <ranges>
#include <set>

#include "fulgur/exported/exported_module.h"
#include "fulgur/fulgur.h"

namespace reference {

using Tensors = std::map<std::string, torch::Tensor>;

class Record {
 public:
  explicit Record(const std::filesystem::path& path) {
    std::vector<char> bytes(std::filesystem::file_size(path));
    std::ifstream(path, std::ios::binary).read(bytes.data(), std::ssize(bytes));
    for (const auto& entry : torch::pickle_load(bytes).toGenericDict())
      tensors_.emplace(entry.key().toStringRef(), entry.value().toTensor());
  }

  const torch::Tensor& operator[](const std::string& name) const { return tensors_.at(name); }

  /// The tensors whose names start with "prefix/", by the rest of their names.
  Tensors group(const std::string& prefix) const {
    Tensors found;
    for (const auto& [name, tensor] : tensors_) {
      if (name.starts_with(prefix + "/")) found.emplace(name.substr(prefix.size() + 1), tensor);
    }
    return found;
  }

  fulgur::Tree inputs(int64_t step) const {
    const Tensors named = group("input" + std::to_string(step));
    return fulgur::dict({named.begin(), named.end()});
  }

  torch::Tensor loss(const fulgur::Tree& result, int64_t step) const {
    const std::vector<torch::Tensor> outputs = result.leaves();
    torch::Tensor sum = torch::cross_entropy_loss(
        outputs[0].flatten(0, -2), (*this)["target/" + std::to_string(step)].flatten());
    for (size_t i = 1; i < outputs.size(); ++i) sum = sum + outputs[i].square().mean();
    return sum;
  }

 private:
  Tensors tensors_;
};

/// The largest difference; infinite if a name or a shape is not as expected. With `relative`, that
/// of a value above 1 counts as a fraction of it.
inline double difference(const Tensors& actual, const Tensors& expected, bool relative = false) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  if (actual.size() != expected.size()) return infinity;
  double largest = 0;
  for (const auto& [name, tensor] : expected) {
    if (!actual.contains(name) || actual.at(name).sizes() != tensor.sizes()) return infinity;
    torch::Tensor gaps = (actual.at(name).to(torch::kDouble) - tensor.to(torch::kDouble)).abs();
    if (relative) gaps /= tensor.to(torch::kDouble).abs().clamp_min(1);
    const auto one = gaps.max().item<double>();
    if (std::isnan(one)) return infinity;
    largest = std::max(largest, one);
  }
  return largest;
}

inline Tensors numbered(const fulgur::Tree& result) {
  Tensors tensors;
  for (const torch::Tensor& leaf : result.leaves()) tensors[std::to_string(tensors.size())] = leaf;
  return tensors;
}

/// Each step is seeded as in Python, so that dropout drops the same elements.
struct Learner : fulgur::Module {
  Learner(fulgur::ExportedModule imported, const Record& recorded)
      : net(register_module("net", std::move(imported))), record(recorded) {}

  fulgur::Output training_step(const fulgur::Batch& batch, fulgur::Step& /*step*/) override {
    const auto index = batch.leaves()[0].item<int64_t>();
    torch::manual_seed(index);
    const torch::Tensor loss = record.loss(net->call(record.inputs(index)), index);
    losses.accessor<double, 1>()[index] = loss.item<double>();
    return loss;
  }

  void configure_optimizers(fulgur::Optimizers& optimizers) override {
    optimizers.add<torch::optim::SGD>(parameters(), record["learning_rate"].item<double>());
  }

  fulgur::ExportedModule net;
  const Record& record;
  torch::Tensor losses = torch::zeros_like(record["losses"]);
};

inline Tensors gradients_of(const torch::nn::Module& module) {
  Tensors gradients;
  std::set<const void*> seen;
  for (const auto& named : module.named_parameters()) {
    if (named->grad().defined() && seen.insert(named->unsafeGetTensorImpl()).second)
      gradients.emplace(named.key(), named->grad());
  }
  return gradients;
}

inline Tensors buffers_of(const torch::nn::Module& module) {
  Tensors buffers;
  for (const auto& named : module.named_buffers()) buffers.emplace(named.key(), named.value());
  return buffers;
}

/// Whether the module's parameters and buffers have the names of Python's state_dict.
inline bool has_pythons_names(const torch::nn::Module& module, const Record& record) {
  Tensors tensors = buffers_of(module);
  for (const auto& named : module.named_parameters()) tensors.emplace(named.key(), named.value());
  return std::ranges::equal(std::views::keys(tensors), std::views::keys(record.group("name")));
}

/// The differences from PyTorch, by what was compared. The ten steps are a Trainer's, with its
/// kernels, replay and checks.
inline std::map<std::string, double> compare(const std::function<fulgur::ExportedModule()>& load,
                                             const Record& record) {
  std::map<std::string, double> found;
  {
    fulgur::ExportedModule net = load();
    found["names"] = has_pythons_names(*net, record) ? 0 : 1;
    net->eval();
    found["eval outputs"] = difference(numbered(net->call(record.inputs(0))), record.group("eval"));
    net->train();
    torch::manual_seed(0);
    const fulgur::Tree result = net->call(record.inputs(0));
    found["training outputs"] = difference(numbered(result), record.group("train"));
    record.loss(result, 0).backward();
    found["gradients"] = difference(gradients_of(*net), record.group("gradient"));
  }
  Learner learner(load(), record);
  const torch::Tensor losses = record["losses"];
  fulgur::Trainer trainer({.enable_checkpointing = false,
                           .enable_logging = false,
                           .enable_model_summary = false,
                           .enable_progress_bar = false,
                           .max_epochs = 1});
  trainer.fit(learner, fulgur::DataLoader(fulgur::TensorDataset({torch::arange(losses.numel())}),
                                          {.batch_size = 1}));
  found["losses"] = difference({{"", learner.losses}}, {{"", losses}});
  // Running variances reach the hundreds, and carry the relative error of the ten steps.
  found["buffers"] =
      difference(buffers_of(*learner.net), record.group("buffer"), /*relative=*/true);
  return found;
}

}  // namespace reference
