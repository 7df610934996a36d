
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>
#include <ranges>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "io/csv/columns.h"
#include "io/csv/name_index.h"

namespace fulgur::detail::csv {

namespace {

/// The year that the cell could be, or NaN.
double year_in(std::string_view cell) {
  const bool is_year = cell.size() == 4 && cell >= "1800" && cell <= "2200";
  return is_year && only_digits(cell) ? read_number(cell).values[0] : NAN;
}

/// Whether the column's name is one in a series of years, as in 2019, 2020, 2021.
bool named_by_year(const std::vector<std::string>& header, size_t column) {
  const auto adjoins = [&](size_t other) {
    return other < header.size() && header[other] != header[column] &&
           std::abs(year_in(header[other]) - year_in(header[column])) <= 10;
  };
  return adjoins(column - 1) || adjoins(column + 1);
}

/// If the header looks like just another row, a column that shows it.
std::optional<size_t> value_in_header(const Grid& grid) {
  std::optional<size_t> like_a_value, like_a_year;
  size_t recurring = 0;
  for (size_t column = 0; column < grid.num_columns(); ++column) {
    const std::string& name = grid.header[column];
    const std::optional<ColumnKind> name_kind = kind_of(name);
    if (!name_kind) continue;
    size_t values = 0, texts = 0, alike = 0, years = 0;
    bool recurs = false;
    for (const std::string_view cell : grid.cells(column) | std::views::take(200)) {
      const std::optional<ColumnKind> kind = kind_of(cell);
      if (kind) ++(kind == ColumnKind::text ? texts : values);
      alike += kind == name_kind;
      years += !std::isnan(year_in(cell));
      recurs |= cell == name;
    }
    // A word or a date above nothing but numbers is a name, whatever is beside it.
    if (name_kind != ColumnKind::number && values > 0 && texts + alike == 0) return std::nullopt;
    if (named_by_year(grid.header, column) && years * 2 < values) {
      like_a_year = like_a_year.value_or(column);
      continue;
    }
    if (name_kind != ColumnKind::text && values > texts && !like_a_value) like_a_value = column;
    if (recurs) ++recurring;
  }
  if (recurring > 0 && !like_a_value) like_a_value = like_a_year;
  return recurring * 2 > grid.num_columns() ? like_a_value.value_or(0) : like_a_value;
}

/// Reports a first row that is not a header, and then goes on without names.
void check_header(Grid& grid) {
  const NameIndex names(grid.header);
  bool trained_without = !grid.request.wanted.empty();
  for (const ColumnSpec& wanted : grid.request.wanted) {
    if (wanted.use != ColumnUse::required) continue;
    if (names.find(wanted.name)) return;
    trained_without = trained_without && wanted.name.starts_with("column_");
  }
  const std::optional<size_t> column = trained_without ? 0 : value_in_header(grid);
  if (!column) return;
  report(grid.header_place(*column + 1),
         "{} {}; {} if the file has no header, or {} if these are the names",
         shown(grid.header[*column]),
         trained_without ? "is read as a name, but the training file had no header"
                         : "looks like a value, not a name",
         set_option("header_line", 0), set_option("header_line", grid.layout.first_line));
  std::ranges::fill(grid.header, "");
}

/// The columns that have a name or a cell, under unique names.
std::vector<ColumnSpec> named_columns(const Grid& grid) {
  std::set<std::string> taken(grid.header.begin(), grid.header.end());
  std::map<std::string, int> counts;
  std::vector<std::string> duplicates;
  std::vector<ColumnSpec> columns;
  Place place = grid.header_place();
  for (size_t i = 0; i < grid.num_columns(); ++i) {
    std::string name = grid.header[i];
    // NumPy's savetxt makes a comment of the header.
    if (i == 0 && name.starts_with("# ")) name.erase(0, 2);
    if (name.empty() && std::ranges::all_of(grid.cells(i), &std::string_view::empty)) continue;
    if (name.empty()) name = fmt::format("column_{}", i + 1);
    std::string& unique = columns.emplace_back(ColumnSpec{.name = name, .index = i}).name;
    taken.insert(name);
    if (counts[name]++ == 0) continue;
    if (duplicates.empty()) place.column = i + 1;
    duplicates.push_back(shown(name));
    for (--counts[name]; !taken.insert(unique).second;)
      unique = fmt::format("{}_{}", name, ++counts[name]);
  }
  if (!duplicates.empty() && !grid.options.rename_duplicates) {
    report(place, "the header repeats {}; rename the columns, or {}", join_names(duplicates, 10),
           set_option("rename_duplicates"));
  }
  return columns;
}

/// An encoder's columns. Options that name others were meant for its training file.
std::vector<ColumnSpec> wanted_columns(const Grid& grid, const std::vector<ColumnSpec>& columns,
                                       const std::vector<std::string>& names) {
  std::vector<ColumnSpec> chosen;
  std::vector<std::string> absent;
  std::set<size_t> used;
  std::set<std::string_view> exact;
  for (const ColumnSpec& wanted : grid.request.wanted) exact.insert(wanted.name);
  const NameIndex index(names), skipped(grid.options.skip_columns);
  for (const ColumnSpec& wanted : grid.request.wanted) {
    if (wanted.use == ColumnUse::optional && skipped.find(wanted.name)) continue;
    const auto found = index.find(wanted.name);
    // With the columns a and A, a file that has one of them does not have the other.
    const bool anothers = found && names[*found] != wanted.name && exact.contains(names[*found]);
    if (found && !anothers && used.insert(*found).second) {
      chosen.emplace_back(wanted).index = columns[*found].index;
    } else if (wanted.use == ColumnUse::required) {
      absent.push_back(shown(wanted.name));
    }
  }
  if (absent.empty()) return chosen;
  refuse(grid.header_place(),
         "training used the column{} {}, which this file lacks; its columns are: {}{}",
         absent.size() == 1 ? "" : "s", join_names(absent), join_names(names),
         absent[0].starts_with("\"column_") ? "; unnamed columns must keep their positions" : "");
}

}  // namespace

std::vector<ColumnSpec> choose_columns(Grid& grid) {
  if (!grid.options.header_line) check_header(grid);
  std::vector<ColumnSpec> columns = named_columns(grid);
  std::vector<std::string> names(columns.size());
  std::ranges::transform(columns, names.begin(), &ColumnSpec::name);
  if (!grid.request.wanted.empty()) return wanted_columns(grid, columns, names);

  const NameIndex index(names);
  const auto apply = [&](const std::vector<std::string>& listed, std::optional<ColumnKind> kind) {
    for (const std::string& name : listed) {
      const auto found = index.find(name);
      if (!found) {
        report(grid.header_place(), "{}_columns names {}, but the columns are: {}",
               kind ? kind_name(*kind) : "skip", shown(name), join_names(names));
      } else if (!kind) {
        columns[*found].name.clear();
      } else if (std::exchange(columns[*found].asked_kind, kind).value_or(*kind) != kind) {
        fail("read_csv: {} is listed as two kinds of column; remove it from one list", shown(name));
      }
    }
  };
  apply(grid.options.date_columns, ColumnKind::date);
  apply(grid.options.number_columns, ColumnKind::number);
  apply(grid.options.text_columns, ColumnKind::text);
  apply(grid.options.skip_columns, std::nullopt);
  std::erase_if(columns, [](const ColumnSpec& column) { return column.name.empty(); });
  if (columns.empty()) refuse({grid.request}, "skip_columns leaves no column");
  return columns;
}

}  // namespace fulgur::detail::csv
