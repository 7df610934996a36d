#include "cli/tool/sheet.h"

#include <algorithm>
#include <utility>

#include "core/csv_records.h"
#include "core/parse_number.h"

namespace fulgur::detail {

namespace {

void replace_all(std::string& text, std::string_view from, std::string_view to) {
  for (size_t at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size()))
    text.replace(at, from.size(), to);
}

void trim_cell(std::string& cell) {
  for (const char* space : {"\u00A0", "\u202F"}) replace_all(cell, space, " ");
  cell.erase(cell.find_last_not_of(" \t") + 1).erase(0, cell.find_first_not_of(" \t"));
}

/// Takes the marks out of 12,345,678; false if they stand anywhere else.
bool ungroup(std::string& number, char decimal_mark) {
  const std::string marks{decimal_mark == '.' ? ',' : '.', ' ', '\''};
  const size_t first_digit = number.starts_with('-') ? 1 : 0;
  size_t mark = number.find_first_of(marks);
  if (mark == std::string::npos) return true;
  if (mark == first_digit || mark > first_digit + 3 || number[first_digit] == '0' ||
      number.find(decimal_mark) < mark) {
    return false;
  }
  for (; mark != std::string::npos; mark = number.find_first_of(marks)) {
    const size_t end = std::min(number.find_first_not_of("0123456789", mark + 1), number.size());
    if (end != mark + 4 || number.find(decimal_mark) < mark ||
        number.find_first_of("eE") != std::string::npos) {
      return false;
    }
    number.erase(mark, 1);
  }
  return true;
}

}  // namespace

std::vector<SheetRow> split_rows(std::string_view text, char delimiter, size_t most) {
  std::vector<SheetRow> rows;
  csv::RecordReader reader(text, {.delimiter = delimiter, .verbatim = true});
  for (csv::Record record; rows.size() < most && reader.next(record);) {
    SheetRow row{.line = record.line, .cells = record.texts(), .has_line_end = record.has_line_end};
    std::ranges::for_each(row.cells, trim_cell);
    if (std::ranges::any_of(row.cells, [](const std::string& cell) { return !cell.empty(); }))
      rows.push_back(std::move(row));
  }
  return rows;
}

std::optional<double> sheet_number(std::string_view cell, char decimal_mark) {
  std::string text(cell);
  replace_all(text, "\u2212", "-");
  replace_all(text, "\u2019", "'");
  if (text.starts_with('\'') || text.starts_with('+')) text.erase(0, 1);
  const bool is_percent = text.ends_with('%');
  if (is_percent) text.erase(text.find_last_not_of("% ") + 1);
  if (text.empty() || !ungroup(text, decimal_mark)) return std::nullopt;
  std::ranges::replace(text, decimal_mark, '.');
  const std::optional<double> value = parse_number<double>(text);
  return value && is_percent ? *value / 100 : value;
}

}  // namespace fulgur::detail
