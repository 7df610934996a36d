#pragma once

#include "exported/program.h"
#include "exported/schema.h"

namespace fulgur::detail::exported {

/// Reads a node's metadata, all of which is optional.
Origin read_origin(const Json& metadata);

}  // namespace fulgur::detail::exported
