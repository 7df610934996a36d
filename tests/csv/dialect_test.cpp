#include <fmt/format.h>

#include <algorithm>

#include "csv/tables.h"
#include "support/property.h"

namespace csv_test {
namespace {

using fulgur::ColumnKind;
using support::between;
using support::maybe;

std::string one_of(std::initializer_list<const char*> choices) {
  return choices.begin()[between(0, std::ssize(choices) - 1)];
}

/// A way to save a table.
struct Dialect {
  char delimiter = one_of({",", ";", "\t", "|"})[0];
  bool decimal_comma = maybe();
  bool thousands = maybe();
  bool quote_all = maybe();
  bool trailing_delimiter = maybe();
  std::string padding = one_of({"", " "});
  std::string line_end = one_of({"\n", "\r\n", "\r"});
  std::string missing = one_of({"", "NA", "NULL", "#N/A"});
  std::string dates =
      one_of({"{0}-{1:02}-{2:02}", "{2:02}/{1:02}/{0}", "{1}/{2}/{0}", "{2:02}.{1:02}.{0}"});

  std::string number(std::string text) const {
    const size_t digits = text.starts_with('-') ? 1 : 0;
    size_t point = std::min(text.find('.'), text.size());
    if (point < text.size() && decimal_comma) text[point] = ',';
    while (thousands && point > digits + 3) text.insert(point -= 3, decimal_comma ? "." : ",");
    return text;
  }

  std::string row(const std::vector<std::string>& cells) const {
    std::string line;
    for (const std::string& cell : cells) {
      const bool quote =
          quote_all || cell.find_first_of({delimiter, '"', '\n'}) != std::string::npos;
      line += padding + (quote ? "\"" : "");
      for (const char c : cell) line.append(c == '"' ? 2 : 1, c);
      line += (quote ? "\"" : "") + padding + delimiter;
    }
    if (!trailing_delimiter) line.pop_back();
    return line + line_end;
  }
};

/// A cell as write_csv spells it, and as the dialect does.
std::pair<std::string, std::string> random_cell(ColumnKind kind, bool whole,
                                                const Dialect& dialect) {
  if (kind == ColumnKind::date) {
    const int64_t year = between(1950, 2050), month = between(1, 12), day = between(1, 28);
    return {fmt::format("{}-{:02}-{:02}", year, month, day),
            fmt::format(fmt::runtime(dialect.dates), year, month, day)};
  }
  if (kind == ColumnKind::number) {
    const double value = static_cast<double>(between(-3'000'000, 3'000'000)) / (whole ? 1 : 1000);
    const std::string text =
        fmt::format("{}", whole && maybe() ? std::trunc(value / 100) + 0.0 : value);
    return {text, dialect.number(text)};
  }
  const std::string text =
      kind == ColumnKind::boolean
          ? one_of({"true", "false"})
          : one_of({"Zürich", "a, b", "c;d", "5\" disk", "two\nlines", "e|f", "東京"});
  return {text, text};
}

// The comma file that has nothing but 1.234 is the one case in which a guess is made.
RC_GTEST_PROP(CsvDialects, ReadAsTheSameTableOrAsk, ()) {
  Dialect dialect;
  if (dialect.delimiter == ',' && dialect.decimal_comma) dialect.thousands = false;
  const int64_t num_rows = between(1, 12);
  std::vector<std::vector<std::string>> rows(num_rows + 1);
  std::string expected;
  for (int64_t column = 0, columns = between(2, 6); column < columns; ++column) {
    const ColumnKind kind = std::array{ColumnKind::number, ColumnKind::number, ColumnKind::boolean,
                                       ColumnKind::date, ColumnKind::text}[between(0, 4)];
    const bool whole = maybe();
    rows[0].push_back(fmt::format("c{}", column));
    expected +=
        fmt::format("{}c{}:{}[", column > 0 ? " " : "", column, "nbdtx"[static_cast<int>(kind)]);
    for (int64_t row = 1; row <= num_rows; ++row) {
      const bool missing = column > 0 && row > 1 && between(0, 5) == 0;
      const auto [clean, spelt] = random_cell(kind, whole, dialect);
      rows[row].push_back(missing ? dialect.missing : spelt);
      expected += (missing ? "" : clean) + (row < num_rows ? "|" : "]");
    }
  }
  std::string bytes = one_of({"", "\xEF\xBB\xBF"});
  bytes += one_of({"", "\n", "A title\n\n", "# A note\n"});
  for (const auto& row : rows) bytes += dialect.row(row) + one_of({"", "", "", "\n"});

  const fulgur::CsvOptions told{.date_order = dialect.dates.starts_with("{1") ? "mdy" : "dmy",
                                .decimal_mark = dialect.decimal_comma ? "," : ".",
                                .footer_rows = 0};
  RC_LOG() << bytes;
  RC_ASSERT(reading(bytes, told) == expected);
  const std::string untold = reading(bytes, {.footer_rows = 0});
  if (untold.find(" could be ") == std::string::npos) RC_ASSERT(untold == expected);

  const CsvFile written("");
  fulgur::write_csv(written.path(), table_of(bytes, told));
  RC_ASSERT(shown(fulgur::read_csv(written.path(), {.footer_rows = 0})) == expected);
}

}  // namespace
}  // namespace csv_test
