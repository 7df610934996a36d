#pragma once

#include <fulgur/io.h>

#include <string>

#include "support/support.h"

namespace csv_test {

/// A file with these bytes, removed with this object.
class CsvFile {
 public:
  explicit CsvFile(const std::string& bytes) { support::write_file(path(), bytes); }
  std::filesystem::path path() const { return folder_.path() / "table.csv"; }

 private:
  support::TempDir folder_;
};

inline fulgur::Table table_of(const std::string& bytes, const fulgur::CsvOptions& options = {}) {
  const support::Messages unheard;
  return fulgur::read_csv(CsvFile(bytes).path(), options);
}

/// `name:n[1|2] city:x[Rome|]`, with a letter for number, boolean, date, time or text.
inline std::string shown(const fulgur::Table& table) {
  std::string text;
  for (const fulgur::Column& column : table.columns()) {
    text += (text.empty() ? "" : " ") + column.name() + ":" +
            "nbdtx"[static_cast<int>(column.kind())] + "[";
    for (int64_t row = 0; row < column.size(); ++row)
      text += (row > 0 ? "|" : "") + column.text(row);
    text += "]";
  }
  return text;
}

/// What the bytes read as, or else the error.
inline std::string reading(const std::string& bytes, const fulgur::CsvOptions& options = {}) {
  try {
    return shown(table_of(bytes, options));
  } catch (const fulgur::Error& error) {
    return error.what();
  }
}

}  // namespace csv_test
