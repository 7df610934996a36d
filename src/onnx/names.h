#pragma once

#include <string>
#include <vector>

#include "fulgur/core/tree.h"

namespace fulgur::detail::onnx {

/// A name for each tensor of the tree: the given ones, or else from its keys and positions.
/// `role` is "input" or "output".
std::vector<std::string> port_names(const Tree& tree, const std::string& role,
                                    const std::vector<std::string>& given);

void require_distinct(const std::vector<std::string>& inputs,
                      const std::vector<std::string>& outputs);

}  // namespace fulgur::detail::onnx
