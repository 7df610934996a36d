#pragma once

#include <span>

#include "fulgur/io/table.h"

namespace fulgur::detail::csv {

/// Valid while the column lives.
inline std::span<const double> values_of(const Column& column) {
  return {column.values().const_data_ptr<double>(), static_cast<size_t>(column.size())};
}

}  // namespace fulgur::detail::csv
