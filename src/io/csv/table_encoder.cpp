#include "fulgur/io/table_encoder.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/column_stack.h>
#include <ATen/ops/searchsorted.h>
#include <ATen/ops/tensor.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <iterator>
#include <memory>
#include <numbers>
#include <string>
#include <vector>

#include "io/csv/encoding.h"
#include "io/csv/name_index.h"

namespace fulgur {

using detail::fail, detail::inform, detail::warn, detail::csv::ColumnUse;
using detail::csv::ColumnCode, detail::csv::kind_name, detail::csv::shown;

namespace {

Column column_for(const ColumnCode& code, const Table& table) {
  Column column = table[code.name];
  if (column.kind() != code.kind && !column.values().isnan().all().item<bool>()) {
    fail("TableEncoder: {} is a {} column, but was {} in training; use the encoder's read_csv",
         shown(code.name), kind_name(column.kind()), kind_name(code.kind));
  }
  return column;
}

/// For each row, the index of its category or class in the encoding, or else -1.
torch::Tensor match_categories(const ColumnCode& code, const Column& column, bool exact) {
  const torch::Tensor values = column.values();
  if (code.kind != ColumnKind::text) {
    const torch::Tensor levels = at::tensor(code.levels);
    const torch::Tensor nearest = at::searchsorted(levels, values).clamp_max(levels.numel() - 1);
    return nearest.where(levels.take(nearest) == values, -1);
  }
  const detail::csv::NameIndex index(code.categories, detail::csv::spelling_key);
  std::vector<int64_t> places;
  for (const std::string& category : column.categories())
    places.push_back(index.find(category, exact).value_or(-1));
  places.push_back(-1);  // For missing cells.
  return at::tensor(places).take(values.nan_to_num(-1).to(at::kLong));
}

torch::Tensor encode_text(const ColumnCode& code, const Column& column, bool exact) {
  const torch::Tensor places = match_categories(code, column, exact);
  const torch::Tensor unseen = ((places < 0) & column.values().isfinite()).nonzero();
  if (unseen.numel() > 0 && !code.has_rare) {
    inform("In {} of {} rows, {} has a category that training did not see, such as {}",
           unseen.numel(), column.size(), shown(code.name),
           shown(column.text(unseen[0].item<int64_t>())));
  }
  return places.unsqueeze(1) == at::arange(std::ssize(code.categories));
}

torch::Tensor encode_amount(const ColumnCode& code, const Column& column) {
  const torch::Tensor values = column.values(), finite = values.isfinite();
  std::vector features{((values - code.mean) / code.deviation).clamp(-1e4, 1e4)};
  for (const double period : code.periods) {
    const torch::Tensor phase = 2 * std::numbers::pi * (values / period).fmod(1);
    features.insert(features.end(), {phase.sin(), phase.cos()});
  }
  // No more than one training row in a hundred can be that far out.
  const torch::Tensor far = ((features[0].abs() > 10) & finite).nonzero();
  if (far.numel() * 2 > column.size()) {
    warn("TableEncoder: in {} of {} rows, {} is out of range, such as {}; check its unit",
         far.numel(), column.size(), shown(code.name), column.text(far[0].item<int64_t>()));
  }
  if (values.isinf().any().item<bool>())
    warn("TableEncoder: {} has infinite values, which count as missing", shown(code.name));
  return at::column_stack(features).where(finite.unsqueeze(1), 0).to(at::kFloat);
}

const ColumnCode& target_code(const detail::csv::Encoding& encoding) {
  if (!encoding.target) fail("TableEncoder: there is no target; name one in the options");
  return *encoding.target;
}

}  // namespace

TableEncoder::TableEncoder(const Table& training_rows, const TableEncoderOptions& options)
    : encoding_(std::make_shared<detail::csv::Encoding>(
          detail::csv::fit_encoding(training_rows, options))) {}

const detail::csv::Encoding& TableEncoder::encoding() const {
  if (!encoding_) fail("TableEncoder: not fitted; construct it from a table, or call load_state");
  return *encoding_;
}

Table TableEncoder::read_csv(const std::filesystem::path& path, const CsvOptions& options,
                             const std::vector<std::string>& extra_columns) const {
  const auto& [inputs, target, id_columns, dialect] = encoding();
  detail::csv::Request request{.path = path, .options = options, .dialect = dialect};
  request.options.exact_text |= dialect.exact_text;
  if (!options.two_digit_year_max) request.options.two_digit_year_max = dialect.two_digit_year_max;
  std::ranges::copy(dialect.missing, std::back_inserter(request.options.missing));
  for (const ColumnCode& code : inputs) request.wanted.push_back({code.name, code.kind});
  if (target) request.wanted.push_back({target->name, target->kind, ColumnUse::optional});
  for (const std::string& name : extra_columns)
    request.wanted.push_back({name, ColumnKind::text, ColumnUse::verbatim});
  return read_table(request);
}

std::vector<std::string> TableEncoder::feature_names() const {
  std::vector<std::string> names;
  for (const ColumnCode& code : encoding().inputs) {
    if (code.kind != ColumnKind::text) names.push_back(code.name);
    for (const std::string& category : code.categories) names.push_back(code.name + "=" + category);
    for (const double period : code.periods) {
      const char* longer = period == detail::csv::week_seconds ? " week" : " year";
      for (const char* wave : {" sine", " cosine"})
        names.push_back(code.name + (period == detail::csv::day_seconds ? " day" : longer) + wave);
    }
    if (code.marks_missing) names.push_back(code.name + " missing");
  }
  return names;
}

std::vector<std::string> TableEncoder::id_columns() const { return encoding().id_columns; }

std::string TableEncoder::target() const { return encoding().target.value_or(ColumnCode()).name; }

std::vector<std::string> TableEncoder::classes() const {
  return encoding().target.value_or(ColumnCode()).categories;
}

torch::Tensor TableEncoder::features(const Table& table) const {
  std::vector<torch::Tensor> features;
  for (const ColumnCode& code : encoding().inputs) {
    const Column column = column_for(code, table);
    features.push_back(code.kind == ColumnKind::text
                           ? encode_text(code, column, encoding().dialect.exact_text)
                           : encode_amount(code, column));
    if (code.marks_missing) features.push_back(~column.values().isfinite());
  }
  return at::column_stack(features).to(at::kFloat);
}

torch::Tensor TableEncoder::targets(const Table& table) const {
  const ColumnCode& code = target_code(encoding());
  const Column column = column_for(code, table);
  if (!column.values().isfinite().all().item<bool>()) {
    fail("TableEncoder: the target {} is missing in some rows; drop them with Table::rows_with",
         shown(code.name));
  }
  if (code.categories.empty())
    return ((column.values() - code.mean) / code.deviation).to(at::kFloat);

  torch::Tensor classes = match_categories(code, column, /*exact=*/false);
  if (const torch::Tensor unseen = (classes < 0).nonzero(); unseen.numel() > 0) {
    fail("TableEncoder: the target {} has the class {}, but training saw only {}", shown(code.name),
         shown(column.text(unseen[0].item<int64_t>())), detail::join_names(code.categories));
  }
  return classes;
}

Column TableEncoder::decode(const torch::Tensor& targets) const {
  const ColumnCode& code = target_code(encoding());
  const bool classifies = !code.categories.empty();
  if (!targets.defined() || targets.dim() != 1 || targets.is_floating_point() == classifies) {
    fail("TableEncoder: decode takes one {} for each row, but got {}",
         classifies ? "class index, as argmax(1) gives," : "real number",
         Tree(targets).to_string());
  }
  if (classifies) return {code.name, ColumnKind::text, targets, code.categories};

  // Digits beyond a float's would be noise.
  const double scale =
      std::pow(10.0, std::clamp(6 - std::floor(std::log10(code.deviation)), 0.0, 300.0));
  torch::Tensor values = targets.detach().to(at::kCPU, at::kDouble) * code.deviation + code.mean;
  values = code.kind == ColumnKind::number ? (values * scale).round() / scale : values.round();
  if (code.kind == ColumnKind::time) values = values.clamp(0, detail::csv::day_seconds);
  return {code.name, code.kind, values};
}

}  // namespace fulgur
