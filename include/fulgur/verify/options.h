#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "fulgur/core/options.h"

namespace fulgur {

enum class Check {
  batch_mixing,       ///< No sample's result depends on another sample.
  causality,          ///< No result depends on a later time step; needs VerifyOptions::time_dim.
  finite,             ///< Inputs, loss and gradients hold no NaN or infinity.
  frozen_parameters,  ///< What VerifyOptions::frozen names does not change.
  input_dependence,   ///< The loss depends on the input.
  overfit,            ///< The model can learn one example by heart.
  parameters_train,   ///< Each trainable parameter has a gradient and an optimizer, and changes.
  target_pairing,     ///< The loss pairs each target with its own sample.
};

/// What `fit` does about a failed check.
enum class Verify { off, warn, strict };

struct VerifyOptions {
  FULGUR_OPTIONS;
  std::optional<int64_t> batch_dim{};  ///< By default, found for each tensor.
  /// Overrides batch_dim for single tensors, by their path: "0", "x", "graph.edges", "output.1".
  /// std::nullopt marks a tensor that all samples share.
  std::map<std::string, std::optional<int64_t>> batch_dims{};
  std::vector<std::string> frozen{};  ///< Prefixes of parameter names that must not change.
  std::vector<Check> skip{};
  std::optional<int64_t> time_dim{};  ///< The inputs' time axis; asks for Check::causality.
};

}  // namespace fulgur
