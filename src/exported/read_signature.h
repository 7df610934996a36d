#pragma once

#include <vector>

#include "exported/program.h"
#include "exported/schema.h"

namespace fulgur::detail::exported {

struct DeclaredInput {
  const Json* argument;
  Operand value;
};

/// Reads how Python called the model: the nesting of arguments and results, and the sizes allowed.
Signature read_signature(const Json& program, const std::vector<DeclaredInput>& inputs,
                         size_t num_outputs);

}  // namespace fulgur::detail::exported
