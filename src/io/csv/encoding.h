#pragma once

#include <optional>
#include <string>
#include <vector>

#include "fulgur/io/table_encoder.h"
#include "io/csv/cells.h"
#include "io/csv/request.h"

namespace fulgur::detail::csv {

/// The fitted encoding of one column. Checkpoints store it, so its meaning must not change.
struct ColumnCode {
  std::string name;
  ColumnKind kind{};
  double mean = 0;
  double deviation = 1;
  bool marks_missing = false;             ///< Whether a feature says that the cell is missing.
  std::vector<std::string> categories{};  ///< Of text, those with a feature; of a target, classes.
  bool has_rare = false;                  ///< Whether training had further categories.
  std::vector<double> levels{};           ///< The values of classes that are not text.
  std::vector<double> periods{};          ///< Of the cycles of a date or a time, in seconds.
};

struct Encoding {
  std::vector<ColumnCode> inputs{};
  std::optional<ColumnCode> target{};
  std::vector<std::string> id_columns{};
  Dialect dialect;
};

Encoding fit_encoding(const Table& table, const TableEncoderOptions& options);

constexpr double week_seconds = 7 * day_seconds, year_seconds = 365.2425 * day_seconds;

}  // namespace fulgur::detail::csv
