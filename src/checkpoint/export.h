// Weights apart from any module, for save_weights and `fulgur export`. Every error names the file.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "fulgur/core/tree.h"

namespace fulgur::detail {

using NamedWeights = std::map<std::string, torch::Tensor>;

/// From what a name starts with to what it should start with, as in LoadOptions::prefixes.
using Prefixes = std::map<std::string, std::string>;

/// For each base weight that a file leaves out, by name, a text such as `F32[8,4] 1a2b3c4d`.
using BaseChecksums = std::map<std::string, std::string>;

/// The weights in any file that load_weights takes; `key` is as in LoadOptions. `base` gets the
/// checksums of those that the file leaves out.
NamedWeights read_weights(const std::filesystem::path& path, const std::string& key = {},
                          BaseChecksums* base = nullptr);

/// Replaces each name's longest prefix; other names stay. An error if two would get one name.
NamedWeights rename_weights(const NamedWeights& weights, const Prefixes& prefixes);

/// Writes durably, as .safetensors or, for .pt, .pth and .bin, as torch.save does. Only the
/// first can record `base`.
void write_weights(const std::filesystem::path& path, const NamedWeights& weights,
                   const BaseChecksums& base = {});

}  // namespace fulgur::detail
