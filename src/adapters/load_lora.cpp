#include <fcntl.h>

#include "adapters/marks.h"
#include "adapters/peft_config.h"
#include "adapters/peft_names.h"
#include "checkpoint/weights.h"
#include "core/fail.h"
#include "core/files.h"
#include "core/tensors.h"
#include "core/text.h"
#include "fulgur/adapters/lora.h"

namespace fulgur {

namespace {

constexpr uint64_t largest_adapter_config = uint64_t{1} << 20U;

struct StoredAdapter {
  detail::LinearLayer layer;
  torch::Tensor a;
  torch::Tensor b;
  bool fan_in_fan_out;
};

/// A folder's contents, checked against a module.
struct StoredLora {
  detail::PeftConfig config;
  std::vector<StoredAdapter> adapters{};
  detail::NamedWeights others{};  ///< Such as a head that was trained with the adapters.
};

detail::PeftConfig read_peft_config(const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / detail::peft_config_file;
  if (!std::filesystem::is_regular_file(path)) {
    detail::fail("there is no {}; give the folder that save_lora or PEFT's save_pretrained wrote",
                 detail::peft_config_file);
  }
  const detail::File file(path, O_RDONLY);
  if (file.size() > largest_adapter_config)
    detail::fail("{} is larger than 1 MiB", detail::peft_config_file);
  return detail::PeftConfig(file.read_all());
}

detail::NamedWeights read_peft_weights(const std::filesystem::path& folder) {
  std::filesystem::path path = folder / detail::peft_weights_file;
  if (const auto pickled = folder / detail::peft_pickled_weights_file;
      !exists(path) && exists(pickled))
    path = pickled;
  detail::NamedWeights weights;
  for (const auto& [name, weight] : detail::read_weights(path)) {
    if (weight.layout() != at::kStrided || weight.is_complex())
      detail::fail("{} is sparse or complex", name);
    weights.emplace(detail::from_peft_name(name), weight);
  }
  return weights;
}

/// Takes the layer's two matrices out of `weights`, if they are there.
std::optional<StoredAdapter> take_adapter(const detail::LinearLayer& layer,
                                          const detail::PeftConfig& config,
                                          detail::NamedWeights& weights) {
  const auto a_entry = weights.extract(detail::matrix_name(layer.name, "lora_A"));
  const auto b_entry = weights.extract(detail::matrix_name(layer.name, "lora_B"));
  if (!a_entry && !b_entry) return std::nullopt;
  if (!a_entry || !b_entry)
    detail::fail("it has only one of lora_A and lora_B for \"{}\"", layer.name);
  const torch::Tensor& a = a_entry.mapped();
  const torch::Tensor& b = b_entry.mapped();
  const std::optional<bool> known =
      layer.adapter ? layer.adapter->fan_in_fan_out : layer.fan_in_fan_out;
  for (const bool transposed : {config.fan_in_fan_out(), !config.fan_in_fan_out()}) {
    if (known.value_or(transposed) == transposed && a.dim() == 2 && b.dim() == 2 && a.size(0) > 0 &&
        a.size(0) == b.size(1) && a.size(1) == layer.weight.size(transposed ? 0 : 1) &&
        b.size(0) == layer.weight.size(transposed ? 1 : 0))
      return StoredAdapter{.layer = layer, .a = a, .b = b, .fan_in_fan_out = transposed};
  }
  detail::fail("it is for another model: \"{}\" has a weight of {}, but lora_A is {} and lora_B {}",
               layer.name, detail::describe(layer.weight), detail::describe(a),
               detail::describe(b));
}

void require_same_adapter(const detail::LinearLayer& layer,
                          const std::optional<StoredAdapter>& stored) {
  const auto text = [](int64_t rank) {
    return rank == 0 ? "no adapter" : fmt::format("an adapter of rank {}", rank);
  };
  const int64_t in_module = layer.adapter ? layer.adapter->rank() : 0;
  const int64_t in_file = stored ? stored->a.size(0) : 0;
  if (in_module == in_file) return;
  detail::fail(
      "\"{}\" has {} in the file, but {} in the module; load into a module without adapters",
      layer.name, text(in_file), text(in_module));
}

void require_places_for(const detail::NamedWeights& stored, const torch::nn::Module& module) {
  const detail::NamedWeights weights = detail::named_weights(module);
  std::vector<std::string> unknown;
  for (const auto& [name, tensor] : stored) {
    const auto found = weights.find(name);
    if (found == weights.end()) {
      unknown.push_back(name);
    } else if (found->second.sizes() != tensor.sizes()) {
      detail::fail("it is for another model: {} is {} in the file, but {} in the module", name,
                   detail::describe(tensor), detail::describe(found->second));
    }
  }
  if (unknown.empty()) return;
  detail::fail(
      "the module has no place for {}. Only linear layers take adapters, and the names must start "
      "at the module that is passed, whose submodules are: {}",
      detail::join_names(unknown, 4), detail::join_names(module.named_children().keys(), 12));
}

StoredLora read_lora(torch::nn::Module& module, const std::filesystem::path& folder) {
  StoredLora stored{.config = read_peft_config(folder)};
  stored.others = read_peft_weights(folder);
  const std::vector<detail::LinearLayer> layers = detail::linear_layers(module);
  std::vector<std::optional<StoredAdapter>> adapters;
  adapters.reserve(layers.size());
  for (const detail::LinearLayer& layer : layers)
    adapters.push_back(take_adapter(layer, stored.config, stored.others));
  require_places_for(stored.others, module);

  const bool has_adapters = !detail::adapted_layers(module).empty();
  std::set<const void*> seen;
  for (size_t i = 0; i < layers.size(); ++i) {
    if (has_adapters) require_same_adapter(layers[i], adapters[i]);
    if (!adapters[i] || !seen.insert(layers[i].module).second) continue;
    if (!has_adapters) detail::require_adaptable("it cannot be added", layers[i], layers);
    stored.adapters.push_back(*adapters[i]);
  }
  if (stored.adapters.empty()) detail::fail("it holds no lora_A and lora_B matrices");
  return stored;
}

}  // namespace

void load_lora(torch::nn::Module& module, const std::filesystem::path& folder) {
  const StoredLora stored = [&] {
    try {
      return read_lora(module, folder);
    } catch (const std::exception& error) {
      detail::fail("load_lora: cannot load \"{}\": {}", folder.string(), error.what());
    }
  }();

  const auto is_attention = [](const StoredAdapter& each) { return each.layer.is_attention; };
  if (stored.config.written_by_peft() && std::ranges::any_of(stored.adapters, is_attention)) {
    detail::warn(
        "load_lora: PEFT 0.18 applies the adapter of a MultiheadAttention's out_proj twice, and "
        "Fulgur once; if that version trained \"{}\", double those layers' lora_B.weight",
        folder.string());
  }

  const bool adds_adapters = !stored.adapters.front().layer.adapter;
  for (const auto& [layer, a, b, fan_in_fan_out] : stored.adapters) {
    const auto adapter =
        adds_adapters ? detail::attach_adapter(layer, a.size(0), fan_in_fan_out) : layer.adapter;
    adapter->alpha = stored.config.alpha_of(layer.name, a.size(0));
    adapter->dropout = stored.config.dropout();
    detail::overwrite(adapter->a, a);
    detail::overwrite(adapter->b, b);
  }
  if (adds_adapters) detail::freeze_all_but_adapters(module);

  const detail::NamedWeights weights = detail::named_weights(module);
  const auto parameters = module.named_parameters();
  for (const auto& [name, values] : stored.others) {
    const torch::Tensor& weight = weights.at(name);
    detail::overwrite(weight, values);
    // PEFT also saves the frozen weight of an adapted output layer.
    if (adds_adapters && parameters.contains(name) && weight.is_floating_point() &&
        !detail::mark_of(weight))
      weight.requires_grad_(true);
  }
}

}  // namespace fulgur
