#pragma once

#include "io/csv/grid.h"
#include "io/csv/header.h"

namespace fulgur::detail::csv {

/// The form in which two spellings of one category are equal.
std::string spelling_key(std::string_view text);

/// The column with its categories in order, each in its commonest spelling.
Column text_column(const Grid& grid, const Chosen& column);

}  // namespace fulgur::detail::csv
