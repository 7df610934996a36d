#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "fulgur/core/options.h"
#include "fulgur/core/state.h"
#include "fulgur/io/csv.h"
#include "fulgur/io/table.h"

namespace fulgur {

namespace detail::csv {
struct Encoding;
}

struct TableEncoderOptions {
  FULGUR_OPTIONS;
  /// Whether the target holds classes or amounts; by default, as Column::is_categorical says.
  std::optional<bool> classify{};
  std::vector<std::string> keep_columns{};  ///< Used although they look like identifiers.
  int64_t max_categories = 100;             ///< Of each text column; the commonest are kept.
  std::string target{};                     ///< The column to predict, if there is one.
};

/// Turns tables into tensors, by what it learnt from the training rows.
class TableEncoder final : public Stateful {
 public:
  /// Of no use until load_state.
  TableEncoder() = default;
  explicit TableEncoder(const Table& training_rows, const TableEncoderOptions& options = {});

  /// Reads the columns that this encoder uses, as the kinds that they had in training. Their order
  /// is free, other columns are passed over, and the target may be absent.
  Table read_csv(const std::filesystem::path& path, const CsvOptions& options = {}) const;

  /// Float [rows, features], all finite.
  torch::Tensor features(const Table& table) const;
  /// Long [rows] of indices into classes(), or else Float [rows], standardised.
  torch::Tensor targets(const Table& table) const;
  /// The inverse of targets: a column of class names, or of numbers in the target's units.
  Column decode(const torch::Tensor& targets) const;

  /// One for each feature, such as "age", "age missing" or "city=Paris".
  std::vector<std::string> feature_names() const;
  /// The target's name as in the training table; empty if there is none.
  std::string target() const;
  /// Empty unless the target holds classes.
  std::vector<std::string> classes() const;

  void save_state(State& state) const override;
  void load_state(const State& state) override;

 private:
  const detail::csv::Encoding& encoding() const;

  std::shared_ptr<const detail::csv::Encoding> encoding_;
};

}  // namespace fulgur
