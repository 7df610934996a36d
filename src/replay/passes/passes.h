// Each pass rewrites a program, and keeps the bits of all that escapes from it.
#pragma once

#include "replay/record/program.h"

namespace fulgur::detail::replay {

/// Joins kernels that run close together, where the kernels can be fused and memory allows it.
/// The first `settled` instructions may take later ones, but are not joined to each other.
void fuse_kernels(Program& program, int settled = 0);

/// Gives small buffers that only kernels touch their places in the arena, and says when the others
/// are allocated and released. A result takes the place of an operand that dies, where the kernel
/// allows it. It comes last.
void plan_memory(Program& program);

/// All passes, in order.
inline void optimize(Program& program) {
  fuse_kernels(program);
  plan_memory(program);
}

/// Adds another program's instructions, without the plan of its memory. `buffers` says for each of
/// its buffers which of this program's it is. Those with -1 are added, and get their numbers.
void append(Program& program, const Program& other, std::span<int> buffers);

/// For each buffer, the last instruction that touches it, or -1.
std::vector<int> last_uses(const Program& program);

/// False only if the two operands are sure to share no byte.
bool may_overlap(const Operand& a, const Operand& b);

}  // namespace fulgur::detail::replay
