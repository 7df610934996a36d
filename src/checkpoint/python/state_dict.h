#pragma once

#include <string>
#include <vector>

#include "checkpoint/python/torch_file.h"
#include "checkpoint/weights.h"

namespace fulgur::detail {

struct StateDict {
  StoredWeights weights{};
  std::string key{};                      ///< Of the dictionary that they are from.
  std::vector<std::string> inner_keys{};  ///< Of the dictionaries of tensors in that one.
  std::vector<std::string> other_keys{};  ///< Of those that were passed over for it.
};

/// The tensors of the dictionary under `key`, or else of the one that holds the model. Those in
/// dictionaries within it go by dotted names.
StateDict find_state_dict(const TorchFile& file, const std::string& key);

}  // namespace fulgur::detail
