#pragma once

#include <span>

#include "exported/program.h"
#include "fulgur/core/tree.h"

namespace fulgur::detail::exported {

/// Puts a call's arguments into their slots, after checking their nesting, types and sizes.
void bind_inputs(const Signature& signature, const Tree& arguments, std::span<c10::IValue> slots);

}  // namespace fulgur::detail::exported
