
#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "io/csv/encoding.h"

namespace fulgur {

namespace detail::csv {

namespace {

/// Saves fields in a State or loads them from it, so that each key stands once.
struct Archive {
  State& state;
  bool loads;

  template <class T>
  void field(const std::string& key, T& value) {
    if constexpr (requires { fields(value); }) {
      State inner = loads ? state.get<State>(key) : State();
      Archive{inner, loads}.fields(value);
      if (!loads) state.set(key, inner);
    } else if (loads) {
      value = state.get<T>(key);
    } else {
      state.set(key, value);
    }
  }

  template <class T>
  void field(const std::string& key, std::optional<T>& value) {
    if (loads && state.contains(key)) value.emplace();
    if (value) field(key, *value);
  }

  /// A list is a State whose names count from 0.
  template <class T>
  void fields(std::vector<T>& items) {
    if (loads) items.resize(state.keys().size());
    for (size_t i = 0; i < items.size(); ++i) field(std::to_string(i), items[i]);
  }

  void fields(ColumnCode& code) {
    std::string kind(kind_name(code.kind));
    field("kind", kind);
    const auto* known = std::ranges::find(kind_names, kind);
    if (known == kind_names.end())
      fail("TableEncoder: the state has the unknown column kind {}; use a later Fulgur", kind);
    code.kind = static_cast<ColumnKind>(known - kind_names.begin());
    field("name", code.name);
    field("mean", code.mean);
    field("deviation", code.deviation);
    field("marks_missing", code.marks_missing);
    field("categories", code.categories);
    field("has_rare", code.has_rare);
    field("levels", code.levels);
    field("periods", code.periods);
  }

  void fields(Dialect& dialect) {
    field("date_order", dialect.date_order);
    field("decimal_mark", dialect.decimal_mark);
    field("delimiter", dialect.delimiter);
    field("exact_text", dialect.exact_text);
    field("missing", dialect.missing);
  }

  void fields(Encoding& encoding) {
    field("inputs", encoding.inputs);
    field("target", encoding.target);
    if (state.contains("id_columns") || !encoding.id_columns.empty())
      field("id_columns", encoding.id_columns);
    field("csv", encoding.dialect);
    field("two_digit_year_max", encoding.dialect.two_digit_year_max);
  }
};

}  // namespace

}  // namespace detail::csv

void TableEncoder::save_state(State& state) const {
  if (!encoding_) return;
  detail::csv::Encoding copy = *encoding_;
  detail::csv::Archive{state, /*loads=*/false}.fields(copy);
}

void TableEncoder::load_state(const State& state) {
  if (state.empty()) return encoding_.reset();
  if (!state.contains("inputs") || !state.contains("csv"))
    detail::fail("TableEncoder: this state was not saved by a TableEncoder");
  State copy = state;
  const auto encoding = std::make_shared<detail::csv::Encoding>();
  detail::csv::Archive{copy, /*loads=*/true}.fields(*encoding);
  encoding_ = encoding;
}

}  // namespace fulgur
