// What PEFT calls the files of an adapter, and the tensors in them.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <string_view>

namespace fulgur::detail {

constexpr std::string_view peft_config_file = "adapter_config.json";
constexpr std::string_view peft_weights_file = "adapter_model.safetensors";
constexpr std::string_view peft_pickled_weights_file = "adapter_model.bin";

/// The name of a layer's "lora_A" or "lora_B" matrix within the module.
std::string matrix_name(const std::string& layer, std::string_view matrix);

/// PEFT wraps the model, and each adapted layer, which becomes the wrapper's `base_layer`.
std::string to_peft_name(const std::string& name, const std::set<std::string>& adapted_layers);
/// None for the spare copies of a layer in modules_to_save, which PEFT writes with bias = "all".
std::optional<std::string> from_peft_name(std::string_view name,
                                          const std::set<std::string>& submodules);

}  // namespace fulgur::detail
