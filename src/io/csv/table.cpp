#include "fulgur/io/table.h"

#include <ATen/ops/tensor.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "io/csv/cells.h"
#include "io/csv/name_index.h"
#include "io/csv/request.h"

namespace fulgur {

using detail::fail, detail::csv::kind_name, detail::csv::shown, detail::csv::values_of;

namespace {

bool kind_allows(ColumnKind kind, size_t categories, double value) {
  // A date's limit is about the year 11000.
  if (kind == ColumnKind::date) return std::abs(value) < 3e11;
  if (kind == ColumnKind::time) return value >= 0 && value <= detail::csv::day_seconds;
  return kind == ColumnKind::number ||
         (value >= 0 && value < static_cast<double>(categories) && value == std::floor(value));
}

std::vector<std::string> column_names(const Table& table) {
  std::vector<std::string> names(table.columns().size());
  std::ranges::transform(table.columns(), names.begin(), &Column::name);
  return names;
}

}  // namespace

Column::Column(std::string name, ColumnKind kind, const torch::Tensor& values,
               std::vector<std::string> categories)
    : name_(std::move(name)), kind_(kind) {
  if (!values.defined() || values.dim() != 1)
    fail("Column: the values of {} must be a tensor of one dimension", shown(name_));
  if (kind == ColumnKind::boolean && categories.empty()) categories = {"false", "true"};
  if (kind != ColumnKind::text && categories.size() != (kind == ColumnKind::boolean ? 2U : 0U)) {
    fail("Column: {} is a {} column, which cannot have {} categories", shown(name_),
         kind_name(kind), categories.size());
  }
  values_ = values.detach().to(at::kCPU, at::kDouble).contiguous();
  for (const double value : values_of(*this)) {
    if (std::isnan(value) || kind_allows(kind, categories.size(), value)) continue;
    fail("Column: {} is not a valid value for the {} column {}, which has {} categories", value,
         kind_name(kind), shown(name_), categories.size());
  }
  categories_ = std::make_shared<const std::vector<std::string>>(std::move(categories));
}

int64_t Column::size() const { return values_.size(0); }

std::string Column::text(int64_t row) const {
  if (row < 0 || row >= size()) fail("Column: no row {}; there are {}", row, size());
  const double value = values_of(*this)[row];
  if (std::isnan(value)) return "";
  if (kind_ == ColumnKind::number) return fmt::format("{}", value);
  if (kind_ == ColumnKind::date) return detail::csv::date_text(value);
  if (kind_ == ColumnKind::time) return detail::csv::time_text(value);
  return categories_->at(static_cast<size_t>(value));
}

bool Column::is_categorical() const {
  if (kind_ != ColumnKind::number) return kind_ == ColumnKind::text || kind_ == ColumnKind::boolean;
  std::set<double> distinct;
  size_t cells = 0;
  for (const double value : values_of(*this)) {
    if (std::isnan(value)) continue;
    distinct.insert(value);
    ++cells;
    if (value != std::floor(value) || distinct.size() > 20) return false;
  }
  return distinct.size() <= 2 || cells >= 3 * distinct.size();
}

Table::Table(std::vector<Column> columns) : columns_(std::move(columns)) {
  std::set<std::string_view> names;
  for (const Column& column : columns_) {
    if (column.size() != num_rows()) {
      fail("Table: {} has {} rows, but {} has {}", shown(column.name()), column.size(),
           shown(columns_[0].name()), num_rows());
    }
    if (!names.insert(column.name()).second)
      fail("Table: two columns are named {}", shown(column.name()));
  }
}

int64_t Table::num_rows() const { return columns_.empty() ? 0 : columns_[0].size(); }

bool Table::contains(std::string_view name) const {
  return detail::csv::NameIndex(column_names(*this)).find(std::string(name)).has_value();
}

Column Table::operator[](std::string_view name) const {
  if (const auto same = std::ranges::find(columns_, name, &Column::name); same != columns_.end())
    return *same;
  const std::vector<std::string> names = column_names(*this);
  if (const auto found = detail::csv::NameIndex(names).find(std::string(name)))
    return columns_[*found];
  fail("Table: no column {}; the columns are: {}", shown(name), detail::join_names(names));
}

Table Table::rows(std::span<const int64_t> indices) const {
  for (const int64_t row : indices) {
    if (row < 0 || row >= num_rows()) fail("Table: no row {}; there are {}", row, num_rows());
  }
  const torch::Tensor wanted = at::tensor(at::IntArrayRef(indices.data(), indices.size()));
  Table part = *this;
  for (Column& column : part.columns_) column.values_ = column.values_.index_select(0, wanted);
  return part;
}

Table Table::rows_with(std::string_view name) const {
  const torch::Tensor finite = (*this)[name].values().isfinite().nonzero().contiguous();
  return rows({finite.const_data_ptr<int64_t>(), static_cast<size_t>(finite.numel())});
}

Table detail::csv::with_dialect(Table table, Dialect dialect) {
  table.dialect_ = std::make_shared<const Dialect>(std::move(dialect));
  return table;
}

detail::csv::Dialect detail::csv::dialect_of(const Table& table) {
  return table.dialect_ ? *table.dialect_ : Dialect();
}

}  // namespace fulgur
