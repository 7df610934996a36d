#include <fcntl.h>

#include "core/fail.h"
#include "core/files.h"
#include "fulgur/io/csv.h"

namespace fulgur {

namespace {

/// Quotes whatever a reader might take for a delimiter.
void append_csv_cell(std::string& text, const std::string& cell) {
  if (cell.find_first_of(",;|\t\"\r\n") == std::string::npos) {
    text += cell;
    return;
  }
  text += '"';
  for (const char c : cell) text.append(c == '"' ? 2 : 1, c);
  text += '"';
}

std::string csv_text(const Table& table) {
  std::string text;
  for (const Column& column : table.columns()) {
    append_csv_cell(text, column.name());
    text += ',';
  }
  text.back() = '\n';
  for (int64_t row = 0; row < table.num_rows(); ++row) {
    const size_t start = text.size();
    for (const Column& column : table.columns()) {
      append_csv_cell(text, column.text(row));
      text += ',';
    }
    text.back() = '\n';
    // Readers pass over a row with nothing in it.
    if (text.size() - start == table.columns().size()) text.insert(start, "NA");
  }
  return text;
}

}  // namespace

void write_csv(const std::filesystem::path& path, const Table& table) {
  if (table.columns().empty()) detail::fail("write_csv: the table has no columns");
  std::error_code absent;
  const auto status = std::filesystem::symlink_status(path, absent);
  if (exists(status) && !is_regular_file(status)) {
    // A pipe, a device or a link such as /dev/stdout must not be replaced.
    detail::File(path, O_WRONLY | O_CREAT | O_TRUNC).write(csv_text(table));
    return;
  }
  if (path.has_parent_path()) detail::make_folders(path.parent_path());
  detail::replace_file(path, csv_text(table));
}

}  // namespace fulgur
