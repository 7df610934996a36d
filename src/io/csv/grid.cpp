#include "io/csv/grid.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "io/csv/characters.h"

namespace fulgur::detail::csv {

namespace {

constexpr size_t most_grid_cells = 500'000'000;

size_t count_records(const Request& request, RecordReader reader) {
  size_t count = 0;
  for (Record record; reader.next(record); ++count) {
    if (record.extent > most_columns) {
      refuse({request, record.line},
             "the row has more than {} cells, the limit on columns; use a .npy file", most_columns);
    }
  }
  return count;
}

/// A line of dashes under the header, or a row of units that has none.
bool is_ruler(const Record& record) {
  return std::ranges::all_of(record.cells, [](std::string_view cell) {
    return cell.find_first_not_of("-=:+") == std::string_view::npos && cell != "+";
  });
}

}  // namespace

Grid::Grid(const Request& call) : request(call), text_(load_text(call)) {
  layout = find_layout(request, text_);
  RecordReader reader(text_, layout);
  const size_t records = count_records(request, reader);
  const bool has_header = options.header_line != 0;
  const size_t footer = std::min<size_t>(options.footer_rows.value_or(0), records);

  Record first;
  reader.next(first);
  unescape(first);
  const size_t offset = layout.has_row_names;
  const size_t least = offset + first.extent;
  header.resize(offset + first.cells.size());
  for (size_t i = 0; has_header && i < first.extent; ++i) header[offset + i] = tidy(first.cells[i]);
  if (num_columns() * records > most_grid_cells)
    refuse({request}, "it has over {} cells; split it, or convert it to .npy", most_grid_cells);
  columns_.resize(num_columns());
  for (auto& column : columns_) column.reserve(records);
  // A badly quoted first row leaves the columns unknown, so it counts against all rows.
  size_t bad = set_aside(first, 0, records) ? records : 0;
  if (!has_header && footer < records) add_row(first);

  // Predictions are pasted beside their rows, so the user must know if a row gets none.
  bool mention_gap = !request.wanted.empty();
  Record record;
  for (size_t done = 1; done < records - footer && reader.next(record); ++done) {
    unescape(record);
    if (has_header && done == 1 && is_ruler(record)) continue;
    // Files that were concatenated repeat their header.
    if (has_header && first.extent > 1 && record.cells == first.cells) continue;
    if (record.empty_cells_above >= least && std::exchange(mention_gap, false)) {
      inform("{}: rows with nothing in them are skipped; write NA in a cell to keep one",
             describe({request, record.line - 1}));
    }
    if (set_aside(record, least, records - done)) {
      ++bad;
    } else {
      add_row(record);
    }
  }
  // With so few good rows, further checks would only mislead.
  if (bad > num_rows()) {
    report_bad_rows();
    throw_problems(request);
  }
  if (lines_.empty()) {
    refuse(header_place(), "there are no rows below the column names{}",
           footer > 0 ? " and above the footer; check footer_rows" : "");
  }
}

void Grid::unescape(Record& record) {
  if (record.escaped.empty()) return;
  const std::vector<std::string> texts = record.texts();
  for (const size_t index : record.escaped) {
    std::string_view& cell = record.cells[index];
    cell = cell.substr(0, texts[index].copy(&text_[cell.data() - text_.data()], cell.size()));
  }
}

bool Grid::set_aside(const Record& record, size_t least, size_t rows_left) {
  const bool too_long = record.extent > num_columns();
  const bool too_short = record.cells.size() < least && !options.fill_short_rows;
  if (record.badly_quoted == 0 && !too_long && !too_short) return false;
  BadRows& bad = record.badly_quoted > 0 ? bad_rows_[0] : bad_rows_[too_long ? 1 : 2];
  bad.lines.push_back(record.line);
  if (bad.lines.size() > 1) return true;
  if (record.badly_quoted > 0) {
    bad.column = record.badly_quoted;
    bad.fault = fmt::format("the quote that opens {} is not closed at the end of the cell",
                            shown(record.cells[bad.column - 1]));
    bad.fix = "put the whole cell in quotes and double each quote inside";
    return true;
  }
  const size_t cells = too_long ? record.extent : record.cells.size();
  bad.column = std::min(cells, num_columns()) + 1;
  bad.fault = fmt::format("the row has {} cell{}, but line {} has {}", cells, cells == 1 ? "" : "s",
                          layout.first_line, too_long ? num_columns() : least);
  bad.fix = too_long ? fmt::format("put cells that contain {:?} in quotes", layout.delimiter)
                     : set_option("fill_short_rows") + " if the rest is missing";
  if (layout.delimiter == '\t')
    bad.fix += fmt::format(", {} if tabs pad the columns", set_option("delimiter", "space"));
  if (lines_.empty()) {
    bad.fix += fmt::format(", {} if this is the header", set_option("header_line", record.line));
  } else if (rows_left <= 10) {
    bad.fix += fmt::format(", {} if the table has ended", set_option("footer_rows", rows_left));
  }
  return true;
}

void Grid::add_row(const Record& record) {
  lines_.push_back(static_cast<uint32_t>(record.line));
  for (size_t i = 0; i < num_columns(); ++i) {
    Extent& extent = columns_[i].emplace_back();
    if (i >= record.extent) continue;
    extent.begin = static_cast<uint32_t>(record.cells[i].data() - text_.data());
    extent.size = static_cast<uint32_t>(record.cells[i].size());
  }
}

size_t Grid::drop_rows_from(size_t row) {
  size_t dropped = num_rows() - row;
  for (BadRows& bad : bad_rows_)
    dropped += std::erase_if(bad.lines, [&](int64_t line) { return line > lines_[row]; });
  lines_.resize(row);
  return dropped;
}

void Grid::report_bad_rows() const {
  for (const auto& [lines, column, fault, fix] : bad_rows_) {
    if (lines.empty()) continue;
    report({request, lines[0], column}, "{}{}; {}, or {}", fault,
           lines.size() > 1 ? fmt::format(" ({} such rows)", lines.size()) : "", fix,
           advice_to_skip({lines.begin(), lines.end()}));
  }
}

std::string Grid::advice_to_skip(std::set<int64_t> lines) const {
  if (lines.size() > 50) return set_option("skip_lines") + " with their line numbers";
  lines.insert(options.skip_lines.begin(), options.skip_lines.end());
  return set_option("skip_lines", lines);
}

}  // namespace fulgur::detail::csv
