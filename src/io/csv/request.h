#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/fail.h"
#include "core/option_advice.h"
#include "fulgur/io/csv.h"

namespace fulgur::detail::csv {

/// How a training file was written. A model's later files follow it where they are ambiguous.
struct Dialect : CsvOptions {};

/// A verbatim column is optional text that keeps its spelling, and is missing only if empty.
enum class ColumnUse { required, optional, verbatim };

struct ColumnSpec {
  std::string name;
  std::optional<ColumnKind> asked_kind{};  ///< Inferred if it is not given.
  ColumnUse use = ColumnUse::required;
  size_t index = 0;  ///< In the file, once the header has been matched.
};

/// One call of read_csv: its arguments, and the problems found so far.
struct Request {
  std::filesystem::path path;
  CsvOptions options;
  std::vector<ColumnSpec> wanted{};  ///< An encoder's columns; if there are any, no other is read.
  Dialect dialect{};
  mutable std::vector<std::string> problems{};
};

/// A position in the file. Messages omit the fields that are 0 or empty.
struct Place {
  const Request& request;
  int64_t line = 0;
  size_t column = 0;  ///< Counted from 1.
  std::string_view name{};
};

/// `read_csv: "iris.csv", line 3, column 2 ("width")`
std::string describe(const Place& place);
void add_problem(const Place& place, const std::string& text);
/// Throws one Error with all the problems.
[[noreturn]] void throw_problems(const Request& request);

/// Records a problem. Reading goes on to find the others, and then fails.
template <class... Args>
void report(const Place& place, fmt::format_string<Args...> text, Args&&... args) {
  add_problem(place, fmt::format(text, std::forward<Args>(args)...));
}

/// For a problem after which nothing more can be read.
template <class... Args>
[[noreturn]] void refuse(const Place& place, fmt::format_string<Args...> text, Args&&... args) {
  report(place, text, std::forward<Args>(args)...);
  throw_problems(place.request);
}

/// The whole file, unzipped, as valid UTF-8 of under 2 GiB with "\n" for every kind of line end.
std::string load_text(const Request& request);
Table read_table(const Request& request);

}  // namespace fulgur::detail::csv
