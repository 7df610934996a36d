#pragma once

#include <string_view>

namespace fulgur::detail {

/// Whether `pattern` selects the parameter, buffer or submodule with the dotted `name`.
/// `*` matches any characters, dots too, and a leading `*.` may match nothing, so "*.bias" also
/// matches the root's "bias". A pattern that matches a submodule matches everything inside it:
/// "encoder" matches "encoder.0.weight". Takes linear time.
bool matches_name(std::string_view pattern, std::string_view name);

}  // namespace fulgur::detail
