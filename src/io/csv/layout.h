#pragma once

#include <cstdint>
#include <string_view>

#include "io/csv/request.h"

namespace fulgur::detail::csv {

/// Where the table is in the text, and how it is split.
struct Layout {
  char delimiter = ',';
  int64_t first_line = 1;  ///< Of the header, or of the first row if there is none.
};

/// Judges by the first rows, in so far as the options leave it open.
Layout find_layout(const Request& request, std::string_view text);

}  // namespace fulgur::detail::csv
