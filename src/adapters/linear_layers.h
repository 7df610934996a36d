#pragma once

#include <torch/nn/module.h>

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "adapters/adapter.h"

namespace fulgur::detail {

/// A module with a matrix named `weight`, other than an embedding or a norm; or a
/// MultiheadAttention, for its `in_proj_weight`.
struct LinearLayer {
  std::string name;
  torch::nn::Module* module;
  torch::Tensor weight;
  std::optional<bool> fan_in_fan_out;  ///< If its type says.
  bool is_attention;
  std::shared_ptr<Adapter> adapter;  ///< Null if it has none.
};

/// Parents come first. A layer that is registered under several names is listed for each.
std::vector<LinearLayer> linear_layers(torch::nn::Module& module);
/// Those that have an adapter.
std::vector<LinearLayer> adapted_layers(torch::nn::Module& module);

/// Throws, for `operation`, unless the layer can be given an adapter. `all` includes the layer.
void require_adaptable(std::string_view operation, const LinearLayer& layer,
                       const std::vector<LinearLayer>& all);

/// Gives the layer an adapter whose matrices are zero.
std::shared_ptr<Adapter> attach_adapter(const LinearLayer& layer, int64_t rank,
                                        bool fan_in_fan_out);
void remove_adapter(const LinearLayer& layer);

void freeze_all_but_adapters(torch::nn::Module& module);

}  // namespace fulgur::detail
