#pragma once

#include <torch/nn/module.h>

#include <filesystem>
#include <string>
#include <vector>

#include "fulgur/core/options.h"
#include "fulgur/core/state.h"

namespace fulgur {

/// The names of parameters and buffers that did not match between a file and a module.
struct LoadReport {
  std::vector<std::string> missing{};    ///< In the module only; these keep their values.
  std::vector<std::string> extra{};      ///< In the file only.
  std::vector<std::string> misshapen{};  ///< In both, but different; these keep their values.

  bool ok() const { return missing.empty() && extra.empty() && misshapen.empty(); }
};

struct LoadOptions {
  FULGUR_OPTIONS;
  bool strict = true;  ///< False: loads what matches, as fine-tuning needs, and reports the rest.
};

/// Loads a checkpoint's parameters and buffers. If it throws, the module is untouched.
LoadReport load_weights(torch::nn::Module& module, const std::filesystem::path& path,
                        LoadOptions options = {});

/// What the checkpoint's module gave to save_hyperparameters, to build that module again.
State read_hyperparameters(const std::filesystem::path& path);

}  // namespace fulgur
