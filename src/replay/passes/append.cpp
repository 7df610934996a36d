#include "replay/passes/passes.h"

namespace fulgur::detail::replay {

void append(Program& program, const Program& other, std::span<int> buffers) {
  for (size_t i = 0; i < buffers.size(); ++i) {
    if (buffers[i] >= 0) continue;
    buffers[i] = static_cast<int>(program.buffers.size());
    Buffer& added = program.buffers.emplace_back(other.buffers[i]);
    if (added.home == Buffer::Home::arena) added.home = Buffer::Home::storage;
  }
  for (const Instruction& instruction : other.instructions) {
    Instruction& added = program.instructions.emplace_back(instruction);
    added.allocates.clear();
    added.releases.clear();
    for (Operand& operand : added.operands) operand.buffer = buffers[operand.buffer];
  }
}

}  // namespace fulgur::detail::replay
