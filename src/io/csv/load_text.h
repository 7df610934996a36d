#pragma once

#include <string>

#include "io/csv/request.h"

namespace fulgur::detail::csv {

/// The whole file, unzipped, as valid UTF-8 of under 2 GiB with "\n" for every kind of line end.
std::string load_text(const Request& request);

}  // namespace fulgur::detail::csv
