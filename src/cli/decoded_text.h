#pragma once

#include <string>
#include <string_view>

namespace fulgur::detail {

/// From UTF-8 or UTF-16 with any line ends, to UTF-8 with \n and without a byte-order mark.
std::string decoded_text(std::string_view bytes);

}  // namespace fulgur::detail
