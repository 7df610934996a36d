#include <ATen/ops/tensor.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <iterator>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "io/csv/characters.h"
#include "io/csv/encoding.h"

namespace fulgur::detail::csv {

namespace {

/// The cells of a column that are neither missing nor infinite.
struct FiniteValues {
  explicit FiniteValues(const Column& column) {
    std::ranges::copy_if(values_of(column), std::back_inserter(sorted),
                         [](double value) { return std::isfinite(value); });
    const bool ordered =
        std::ranges::is_sorted(sorted) || std::ranges::is_sorted(sorted, std::greater());
    std::ranges::sort(sorted);
    std::ranges::unique_copy(sorted, std::back_inserter(distinct));
    has_missing = std::ssize(sorted) < column.size();

    const size_t cells = sorted.size(), least = column.kind() == ColumnKind::text ? 5 : 3;
    unique = (distinct.size() == cells && cells >= least) ||
             (distinct.size() * 2 > cells && distinct.size() > 20);
    if (column.kind() != ColumnKind::number || cells < least) return;
    integers = std::ranges::count_if(sorted, [](double v) { return v == std::floor(v); });
    if (integers < cells || distinct.size() * 10 < cells * 9) return;
    dense = sorted.back() - sorted.front() < static_cast<double>(2 * cells);
    monotonic = ordered;
  }

  std::vector<double> sorted, distinct;
  bool has_missing;
  // The evidence that the column identifies rows.
  size_t integers = 0;
  bool unique = false;                    ///< Whether most cells differ.
  bool dense = false, monotonic = false;  ///< Of integers that nearly all differ.
};

void learn_scale(const FiniteValues& values, ColumnCode& code) {
  // In long double, the squares of the largest doubles do not overflow.
  long double sum = 0, squares = 0;
  for (const double value : values.sorted) sum += value;
  const long double mean = sum / values.sorted.size();
  for (const double value : values.sorted) squares += (value - mean) * (value - mean);
  code.mean = static_cast<double>(mean);
  const auto deviation = static_cast<double>(std::sqrt(squares / values.sorted.size()));
  if (values.distinct.size() > 1 && deviation > 0) code.deviation = deviation;
}

/// The cycles that the times go round at least once, and at more than one phase.
void learn_periods(const FiniteValues& values, ColumnCode& code) {
  const double span = values.sorted.back() - values.sorted.front();
  for (const double period : {day_seconds, week_seconds, year_seconds}) {
    const bool varies = std::ranges::any_of(values.sorted, [&](double time) {
      return std::fmod(time - values.sorted.front(), period) != 0;
    });
    const bool covered =
        code.kind == ColumnKind::time ? period == day_seconds : span >= 0.9 * period;
    if (varies && covered) code.periods.push_back(period);
  }
}

void learn_categories(const Column& column, const FiniteValues& values, size_t most,
                      ColumnCode& code) {
  const auto count = [&](double value) {
    return std::ranges::equal_range(values.sorted, value).size();
  };
  std::vector<double> kept = values.distinct;
  std::ranges::stable_sort(kept, std::greater(), count);
  // In a table of some size, a feature for one row can only learn that row by heart.
  if (values.sorted.size() >= 50 && count(kept[0]) > 1)
    std::erase_if(kept, [&](double value) { return count(value) == 1; });
  kept.resize(std::min(kept.size(), most));
  code.has_rare = kept.size() < values.distinct.size();
  std::ranges::sort(kept);
  for (const double index : kept)
    code.categories.push_back(column.categories().at(std::lround(index)));
}

/// "identifiers" or the like if the column identifies rows, and otherwise empty.
std::string_view identifier_kind(const Column& column, const FiniteValues& is, bool has_header) {
  if (column.kind() == ColumnKind::text) return is.unique ? "names or codes" : "";
  const std::string name = fold(column.name());
  // The index of pandas or R, in which a repeated row 12 is 12 again, or 12.1.
  if (is.integers * 2 > is.sorted.size() &&
      ((name == "column 1" && (has_header || is.dense)) || name.starts_with("unnamed: 0") ||
       is_one_of(name,
                 {"...1", " index level 0 ", "rowname", "rownames", "row names", "row.names"})))
    return "row numbers";
  // CustomerID, but not PAID.
  const bool has_lower = std::ranges::any_of(column.name(), [](char c) { return c >= 'a'; });
  const bool camel = column.name().ends_with("Id") || (column.name().ends_with("ID") && has_lower);
  const std::string_view last_word = std::string_view(name).substr(name.rfind(' ') + 1);
  const bool named_as_id =
      camel || last_word == "id" || name.starts_with("id ") ||
      is_one_of(name, {"#", "idx", "index", "level 0", "row", "rowid", "rownum", "row number"});
  const bool named_as_counter =
      name.ends_with("id") ||
      is_one_of(last_word, {"#", "case", "idx", "index", "n", "no", "no.", "nr", "nr.", "num",
                            "number", "obs", "record", "row", "sample"});
  const bool named = named_as_id || (named_as_counter && is.dense);
  return named && is.integers == is.sorted.size() && is.unique ? "identifiers" : "";
}

ColumnCode fit_input(const Column& column, const FiniteValues& values, size_t most_categories) {
  ColumnCode code{
      .name = column.name(), .kind = column.kind(), .marks_missing = values.has_missing};
  if (code.kind == ColumnKind::text) learn_categories(column, values, most_categories, code);
  if (code.kind != ColumnKind::text) learn_scale(values, code);
  if (code.kind == ColumnKind::date || code.kind == ColumnKind::time) learn_periods(values, code);
  return code;
}

ColumnCode fit_target(const Column& column, bool classify) {
  const FiniteValues values(column);
  const std::string name = shown(column.name());
  if (values.distinct.size() < 2) {
    fail("TableEncoder: the target {} has {} in the {} training rows, so there is nothing to learn",
         name, values.distinct.empty() ? "no value" : "one value only", column.size());
  }
  ColumnCode code{.name = column.name(), .kind = column.kind()};
  if (!classify) {
    if (!column.categories().empty()) {
      fail("TableEncoder: the target {} holds text, such as {}, so it can only be classified", name,
           shown(column.categories().at(std::lround(values.sorted[0]))));
    }
    learn_scale(values, code);
    return code;
  }
  code.levels = values.distinct;
  const Column classes(column.name(), code.kind, at::tensor(code.levels), column.categories());
  for (int64_t i = 0; i < classes.size(); ++i) code.categories.push_back(classes.text(i));
  if (code.kind == ColumnKind::text) code.levels.clear();
  return code;
}

}  // namespace

Encoding fit_encoding(const Table& table, const TableEncoderOptions& options) {
  require_at_least("TableEncoder", "max_categories", options.max_categories, 1);
  if (table.num_rows() == 0) fail("TableEncoder: the table has no rows");
  Encoding encoding{.dialect = dialect_of(table)};
  if (!options.target.empty()) {
    const Column target = table[options.target];
    encoding.target = fit_target(target, options.classify.value_or(target.is_categorical()));
  }
  std::set<std::string> kept;
  for (const std::string& name : options.keep_columns) kept.insert(table[name].name());

  const auto unnamed = [](const Column& one) {
    const std::string key = name_key(one.name());
    return key.starts_with("column") && only_digits(key.substr(6));
  };
  const bool has_header = std::ranges::count_if(table.columns(), unnamed) < 2;
  std::vector<std::string> left_out;
  std::vector<std::string>& ids = encoding.id_columns;
  for (const Column& column : table.columns()) {
    if (encoding.target && column.name() == encoding.target->name) continue;
    const FiniteValues values(column);
    const bool is_constant = values.distinct.size() + values.has_missing < 2;
    const bool is_kept = kept.contains(column.name());
    std::string_view reason = is_kept ? "" : identifier_kind(column, values, has_header);
    if (is_constant) reason = values.sorted.empty() ? "empty" : "constant";
    if (!reason.empty()) {
      left_out.push_back(fmt::format("{} ({})", shown(column.name()), reason));
      if (!is_constant) ids.push_back(column.name());
      continue;
    }
    encoding.inputs.push_back(fit_input(column, values, options.max_categories));
    if (encoding.target && !is_kept && column.size() >= 20 && (values.dense || values.monotonic)) {
      send_message(values.dense ? Severity::warning : Severity::info,
                   fmt::format("TableEncoder: {} may be row numbers, which reveal a target that "
                               "the rows were sorted by; {} to drop it, or {} to confirm it",
                               shown(column.name()), set_option("skip_columns", column.name()),
                               set_option("keep_columns", column.name())));
    }
  }
  std::string list = join_names(left_out, 10);
  if (!ids.empty()) list += "; to use one anyway, " + set_option("keep_columns", ids[0]);
  if (encoding.inputs.empty()) fail("TableEncoder: no feature is left; columns left out: {}", list);
  if (!left_out.empty()) inform("Columns left out: {}", list);
  // So that neither the order of a file's columns nor their case changes what is learnt.
  std::ranges::stable_sort(encoding.inputs, {},
                           [](const ColumnCode& code) { return name_key(code.name); });
  return encoding;
}

}  // namespace fulgur::detail::csv
