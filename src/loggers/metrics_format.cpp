#include "loggers/metrics_format.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include "core/csv_records.h"
#include "core/csv_text.h"
#include "core/fail.h"
#include "loggers/thinned_curve.h"

namespace fulgur::detail {

namespace {

std::vector<std::string> header_names(std::string_view header) {
  header = header.substr(0, header.find_last_not_of("\r\n") + 1);
  csv::Record record;
  if (!csv::RecordReader(header, {.verbatim = true}).next(record)) return {""};
  std::vector<std::string> names = record.texts();
  for (std::string& name : names) name.erase(0, name.starts_with('\'') ? 1 : 0);
  return names;
}

std::string_view take_cell(std::string_view& row) {
  const std::string_view cell = row.substr(0, row.find(','));
  row.remove_prefix(std::min(cell.size() + 1, row.size()));
  return cell;
}

std::optional<double> number_in(std::string_view cell) {
  double value = 0;
  const char* first = cell.data();
  if (cell.empty() || std::from_chars(first, first + cell.size(), value).ptr != first + cell.size())
    return std::nullopt;
  return value;
}

/// Whether the row has an epoch, a step, and then numbers or nothing.
bool is_row_of_numbers(std::string_view row) {
  for (int column = 0; column < 2 || !row.empty(); ++column) {
    const std::string_view cell = take_cell(row);
    if (cell.empty() ? column < 2 : !number_in(cell)) return false;
  }
  return true;
}

}  // namespace

std::string header_cell(const std::string& name) {
  return csv_quoted(name.find_first_of("=+-@'") == 0 || is_formula(name) ? "'" + name : name);
}

size_t count_cells(std::string_view row) { return std::ranges::count(row, ',') + 1; }

double step_in(std::string_view row) {
  take_cell(row);
  return number_in(take_cell(row)).value_or(0);
}

std::optional<std::vector<std::string>> read_rows(const File& file, int64_t whole_rows,
                                                  const LineVisitor& visit) {
  std::string header;
  std::vector<std::string> names;
  bool is_ours = true;
  // Empty lines under the header are room for more names, and rows may then lack the later cells.
  bool has_room = false;
  int64_t quotes = 0, rows = 0;
  const std::string tail = for_each_line(file, [&](std::string_view line) {
    if (names.empty()) {
      header.append(line).push_back('\n');
      quotes += std::ranges::count(line, '"');
      if (quotes % 2 == 0) names = header_names(header);
      return;
    }
    if (line.ends_with('\r')) line.remove_suffix(1);
    if (line.empty() && rows == 0) {
      has_room = true;
      return;
    }
    const size_t cells = count_cells(line);
    is_ours = is_ours && (has_room ? cells <= names.size() : cells == names.size()) &&
              is_row_of_numbers(line);
    ++rows;
    if (is_ours) visit(line);
  });
  if (!is_ours || names.size() < 2 || names[0] != "epoch" || names[1] != "step")
    return std::nullopt;

  // A kill can cut a row short, even within its last number; an editor drops only the line end.
  if (count_cells(tail) == names.size() && is_row_of_numbers(tail) &&
      (tail.ends_with(',') || rows < whole_rows)) {
    visit(tail);
  } else if (!tail.empty()) {
    warn("CSVLogger: the last row of \"{}\" may have been cut short, and is dropped: {}",
         file.path().string(), tail.substr(0, 200));
  }
  return names;
}

std::vector<Panel> curves_of(const std::vector<std::string>& columns, const RowJournal& rows) {
  std::vector<ThinnedCurve> curves(columns.size());
  rows.for_each([&](std::string_view row) {
    const double step = step_in(row);
    for (size_t column = 0; !row.empty(); ++column) {
      const std::optional<double> value = number_in(take_cell(row));
      if (value && column > 1) curves.at(column).add({.x = step, .y = *value});
    }
  });
  std::vector<Panel> panels;
  for (size_t i = 0; i < columns.size(); ++i) {
    Panel panel{.title = columns[i],
                .x_label = "step",
                .points = curves[i].take_points(),
                .left_out = curves[i].left_out()};
    // An evaluation of an older checkpoint adds a row with an older step.
    std::ranges::stable_sort(panel.points, {}, &PlotPoint::x);
    if (!panel.points.empty() || panel.left_out > 0) panels.push_back(std::move(panel));
  }
  std::ranges::sort(panels, {}, &Panel::title);
  return panels;
}

}  // namespace fulgur::detail
