#pragma once

#include <nlohmann/json.hpp>

#include <set>

#include "checkpoint/safetensors.h"
#include "checkpoint/weights.h"
#include "fulgur/core/state.h"

namespace fulgur::detail {

/// The inverse of encode. It trusts nothing in the JSON.
class Decoder {
 public:
  explicit Decoder(const SafetensorsFile& file) : file_(file) {}

  State state(const nlohmann::json& node);
  /// A dense weight stays on disk, so the file must outlive the result.
  StoredWeight weight(const nlohmann::json& node);

 private:
  StateValue value(const nlohmann::json& node);
  Tree tree(const nlohmann::json& node);
  torch::Tensor tensor(const nlohmann::json& node);
  torch::Tensor dense(const nlohmann::json& node);
  const SafetensorsFile::Entry& take_entry(const nlohmann::json& node);

  const SafetensorsFile& file_;
  std::set<std::string> taken_;
};

}  // namespace fulgur::detail
