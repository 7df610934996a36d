#include "adapters/peft_names.h"

namespace fulgur::detail {

namespace {

constexpr std::string_view peft_prefix = "base_model.model.";
constexpr std::string_view peft_base_layer = "base_layer.";

/// Up to and including the next dot.
std::string_view first_part_of(std::string_view name) {
  const size_t dot = name.find('.');
  return dot == std::string_view::npos ? name : name.substr(0, dot + 1);
}

}  // namespace

std::string matrix_name(const std::string& layer, std::string_view matrix) {
  return (layer.empty() ? "" : layer + ".").append(matrix).append(".weight");
}

std::string to_peft_name(const std::string& name, const std::set<std::string>& adapted_layers) {
  std::string result(peft_prefix);
  for (size_t start = 0; start < name.size();) {
    const std::string_view part = first_part_of(std::string_view(name).substr(start));
    const std::string owner = name.substr(0, start == 0 ? 0 : start - 1);
    if (adapted_layers.contains(owner) && part != "lora_A." && part != "lora_B.")
      result += peft_base_layer;
    result += part;
    start += part.size();
  }
  return result;
}

std::optional<std::string> from_peft_name(std::string_view name,
                                          const std::set<std::string>& submodules) {
  if (name.starts_with(peft_prefix)) name.remove_prefix(peft_prefix.size());
  std::string result;
  while (!name.empty()) {
    const std::string_view part = first_part_of(name);
    // The model itself may have a submodule with one of PEFT's names.
    const bool is_own = submodules.contains(result + std::string(part.substr(0, part.size() - 1)));
    if (!is_own && (part == "modules_to_save." || part == "original_module.")) return std::nullopt;
    if (is_own || part != peft_base_layer) result += part;
    name.remove_prefix(part.size());
  }
  return result;
}

}  // namespace fulgur::detail
