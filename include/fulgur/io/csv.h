#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "fulgur/core/options.h"
#include "fulgur/io/table.h"

namespace fulgur {

/// Each settles something that read_csv otherwise works out, or refuses to guess.
struct CsvOptions {
  FULGUR_OPTIONS;
  std::vector<std::string> date_columns{};  ///< Read as dates; number_ and text_columns likewise.
  std::string date_order{};                 ///< "dmy", "mdy" or "ymd".
  std::string decimal_mark{};               ///< "." or ",".
  std::string delimiter{};                  ///< One character, "tab", or "space" for runs of them.
  std::string encoding{};                   ///< A name that iconv knows, such as "Shift_JIS".
  /// True: only empty cells and `missing` are missing, and "paris" is not made "Paris".
  bool exact_text = false;
  bool fill_short_rows = false;          ///< True: a row that ends early has missing cells.
  std::optional<int64_t> footer_rows{};  ///< The rows to drop from the end.
  /// The line with the names, counted from 1; 0 for none, which gives column_1, column_2 and so on.
  std::optional<int64_t> header_line{};
  std::vector<std::string> missing{};  ///< Further spellings of a missing cell, such as "-999".
  std::vector<std::string> number_columns{};
  bool rename_duplicates = false;  ///< True: the second column named "x" becomes "x_2".
  std::vector<std::string> skip_columns{};
  std::vector<int64_t> skip_lines{};  ///< Counted from 1, as in an editor and in errors.
  std::vector<std::string> text_columns{};
};

/// Reads delimited text as people save it. What could be read in two ways is an Error that gives
/// the line, the column and the option that settles it.
Table read_csv(const std::filesystem::path& path, const CsvOptions& options = {});

/// Writes UTF-8 with commas, decimal points and ISO dates; a file is replaced whole or not at all.
void write_csv(const std::filesystem::path& path, const Table& table);

}  // namespace fulgur
