#pragma once

#include <optional>

namespace fulgur::detail::csv {

/// The one character for a Latin, Greek or Cyrillic letter and a combining mark, if there is one.
std::optional<char32_t> with_accent(char32_t letter, char32_t mark);

}  // namespace fulgur::detail::csv
