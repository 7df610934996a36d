#pragma once

#include "exported/program.h"

/// What is worked out about a program after it is read, in this order.
namespace fulgur::detail::exported {

/// Puts back the detach() and no_grad that run_decompositions() removes.
void restore_stopped_gradients(Program& program);

/// Lets a buffer get a new value although the backward pass needs its old one.
void add_buffer_assignments(Program& program);

/// Gives dropout, batch norm and their kin their behavior in eval mode.
void add_mode_switches(Program& program);

/// Makes ordinary buffers of the non-persistent ones that the graph changes, so that checkpoints
/// hold them and the model checks put them back.
void register_changing_buffers(Program& program);

/// Lets each node free the tensors that no later one reads.
void mark_last_uses(Program& program);

}  // namespace fulgur::detail::exported
