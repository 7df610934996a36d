#pragma once

#include <torch/nn/module.h>

#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace fulgur::detail {

/// The parts of a module that some patterns select. Each is listed once, and parents come first.
struct Selection {
  std::vector<torch::Tensor> parameters;
  std::vector<std::shared_ptr<torch::nn::Module>> submodules;
  std::vector<std::shared_ptr<torch::nn::Module>> excepted_submodules;
};

/// A part with several names is selected if any of them matches `patterns` and none matches
/// `except`. A pattern that matches nothing is an error of `operation`.
Selection select_parts(std::string_view operation, const torch::nn::Module& module,
                       const std::vector<std::string>& patterns,
                       const std::vector<std::string>& except);

bool matches_any_pattern(const std::vector<std::string>& patterns, std::string_view name);

}  // namespace fulgur::detail
