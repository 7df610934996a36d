#pragma once

#include "exported/program.h"

/// What is worked out about a program after it is read, in this order.
namespace fulgur::detail::exported {

/// Gives dropout, batch norm and their kin their behavior in eval mode.
void add_mode_switches(Program& program);

/// Lists what seems to depend on the mode but has no switch.
void find_fixed_modes(Program& program);

/// Lets each node free the tensors that no later one reads.
void mark_last_uses(Program& program);

}  // namespace fulgur::detail::exported
