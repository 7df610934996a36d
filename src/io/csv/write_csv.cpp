
#include <filesystem>
#include <string>

#include "core/csv_text.h"
#include "core/fail.h"
#include "core/output_file.h"
#include "fulgur/io/csv.h"

namespace fulgur {

namespace {

std::string text_cell(const std::string& text) {
  if (!detail::is_formula(text)) return detail::csv_quoted(text);
  // Without quotes, read_csv would take both apostrophes for part of the text.
  return detail::csv_quoted("'" + text, /*always=*/text.ends_with('\''));
}

}  // namespace

void write_csv(const std::filesystem::path& path, const Table& table) {
  if (table.columns().empty()) detail::fail("write_csv: the table has no columns");
  std::string text;
  for (const Column& column : table.columns()) text += text_cell(column.name()) + ',';
  text.back() = '\n';
  for (int64_t row = 0; row < table.num_rows(); ++row) {
    const size_t start = text.size();
    for (const Column& column : table.columns())
      text += (column.categories().empty() ? column.text(row) : text_cell(column.text(row))) + ',';
    text.back() = '\n';
    // Readers skip a row that is empty.
    if (text.size() - start == table.columns().size()) text.insert(start, "NA");
  }
  detail::write_output(path, text);
}

}  // namespace fulgur
