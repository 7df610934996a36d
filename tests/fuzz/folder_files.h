// A folder with a LoRA adapter and a model in shards. An input replaces one of its files.
#pragma once

#include <fulgur/fulgur.h>

#include <array>
#include <fstream>

/// An input's first byte is an index into these, and the rest is that file.
constexpr std::array folder_files{"adapter_config.json", "adapter_model.safetensors",
                                  "model.safetensors.index.json", "first.safetensors"};

inline torch::nn::Sequential folder_model() {
  return torch::nn::Sequential(torch::nn::Linear(2, 3), torch::nn::BatchNorm1d(3),
                               torch::nn::Linear(3, 3));
}

inline void write_folder(const std::filesystem::path& folder) {
  const torch::nn::Sequential model = folder_model();
  fulgur::save_weights(model, folder / "first.safetensors");
  fulgur::save_weights(model, folder / "second.bin");
  std::ofstream(folder / "model.safetensors.index.json")
      << R"({"metadata": {"total_size": 36}, "weight_map": )"
         R"({"0.bias": "first.safetensors", "0.weight": "./second.bin"}})";
  fulgur::add_lora(model, {.alpha = 3, .rank = 1, .targets = {"0"}});
  fulgur::add_lora(model, {.dropout = 0.5, .rank = 2, .targets = {"2"}});
  fulgur::unfreeze(model, {"2.bias"});
  fulgur::save_lora(model, folder);
}

inline std::string read_folder_file(const std::filesystem::path& folder, size_t index) {
  std::ifstream file(folder / folder_files.at(index), std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}
