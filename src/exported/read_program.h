#pragma once

#include "exported/program.h"
#include "exported/schema.h"

namespace fulgur::detail::exported {

/// Reads a serialized ExportedProgram. Its errors give the reason, not the path.
Program read_program(const Json& json);

}  // namespace fulgur::detail::exported
