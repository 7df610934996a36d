#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "exported/program.h"

namespace fulgur::detail::exported {

using NamedOperands = std::vector<std::pair<std::string, Operand>>;

/// The operator that a name such as `aten.add.Tensor` means. Throws if LibTorch lacks it, or if an
/// archive may not run it.
c10::OperatorHandle find_operator(std::string_view name);

/// Makes the node a call of the operator, with the arguments in the order and of the types that
/// its schema asks for, and with defaults for the rest.
void bind_call(Node& node, c10::OperatorHandle op, NamedOperands arguments);

/// The operator's name without its namespace and overload.
std::string_view base_name(const c10::OperatorHandle& op);

}  // namespace fulgur::detail::exported
