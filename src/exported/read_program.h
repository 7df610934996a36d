#pragma once

#include "exported/program.h"
#include "exported/schema.h"

namespace fulgur::detail::exported {

/// Reads a serialized ExportedProgram, given the entries of its state_dict. Its errors give the
/// reason, not the path.
Program read_program(const Json& json, const Json& state);

}  // namespace fulgur::detail::exported
