#pragma once

#include <torch/nn/module.h>

#include <string>

#include "fulgur/core/options.h"
#include "fulgur/hooks/hooks.h"

namespace fulgur {

struct ModelSummaryOptions {
  FULGUR_OPTIONS;
  int max_depth = 1;  ///< The levels of submodules to list.
};

/// A table of a module's parts and their parameters.
std::string summarize(torch::nn::Module& module, ModelSummaryOptions options = {});

/// Sends summarize() to the message sink when `fit` starts. It replaces the Trainer's own.
class ModelSummary final : public Callback {
 public:
  explicit ModelSummary(ModelSummaryOptions options = {});
  void on_fit_start(Context& context) override;

 private:
  ModelSummaryOptions options_;
};

}  // namespace fulgur
