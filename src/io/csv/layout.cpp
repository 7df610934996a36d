
#include <algorithm>
#include <functional>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "io/csv/cells.h"
#include "io/csv/characters.h"
#include "io/csv/grid.h"

namespace fulgur::detail::csv {

namespace {

/// The first records as one delimiter splits them, and how much of a table they make.
struct Trial {
  char delimiter;
  std::vector<Record> records{};
  size_t width = 1;
  int64_t regularity = 0;
  double share_of_values = 0;
};

bool has_width(const Record& record, size_t width) {
  return record.badly_quoted == 0 && record.extent <= width && width <= record.cells.size();
}

/// Whether it is a number, a date or the like.
bool is_value(std::string_view cell) {
  return kind_of(cell).value_or(ColumnKind::text) != ColumnKind::text;
}

bool has_values(const Record& record) { return std::ranges::any_of(record.cells, is_value); }

/// Weighs widths by their cells, so that a long preamble cannot outvote a short table.
size_t usual_width(const std::vector<Record>& records) {
  size_t usual = 1;
  int64_t most = -1;
  for (const Record& candidate : records) {
    const size_t width = candidate.extent;
    const int64_t rows =
        std::ranges::count_if(records, [&](const Record& row) { return has_width(row, width); });
    const int64_t cells = (rows - 1) * static_cast<int64_t>(width);
    if (width < 2 || cells <= most) continue;
    most = cells;
    usual = width;
  }
  return usual;
}

Trial try_delimiter(std::string_view text, Format format, char delimiter) {
  constexpr size_t most_records = 200, most_cells = 1'000'000;
  Trial trial{.delimiter = delimiter};
  format.delimiter = delimiter;
  RecordReader reader(text, format);
  size_t cells = 0;
  for (Record record;
       trial.records.size() < most_records && cells < most_cells && reader.next(record);) {
    cells += record.cells.size();
    trial.records.push_back(record);
  }
  trial.width = usual_width(trial.records);
  const Record* last = nullptr;
  for (const Record& record : trial.records) {
    if (has_width(record, trial.width)) {
      // Comments above the table say little about it.
      if (!record.cells[0].starts_with('#') || last != nullptr) trial.regularity += 2;
      last = &record;
    } else if (trial.regularity > 0) {
      --trial.regularity;
    }
  }
  if (last != nullptr)
    trial.share_of_values = static_cast<double>(std::ranges::count_if(last->cells, is_value)) /
                            static_cast<double>(trial.width);
  return trial;
}

/// Whether this is one name over numbers, whose commas are then no delimiters.
bool is_column_of_numbers(const Trial& trial) {
  const auto is_number = [](const Record& record) {
    return kind_of(record.cells[0]).value_or(ColumnKind::number) == ColumnKind::number;
  };
  return trial.width == 1 && trial.records.size() > 1 && !is_number(trial.records[0]) &&
         std::ranges::all_of(std::span(trial.records).subspan(1), is_number);
}

Trial best_trial(const Request& request, std::string_view text, const Format& format) {
  std::vector<Trial> trials;
  for (const char delimiter : {',', ';', '\t', '|'})
    trials.push_back(try_delimiter(text, format, delimiter));
  if (trials[0].width > 1 && trials[0].records[0].cells.size() == 1 &&
      request.options.header_line != 0 && is_column_of_numbers(trials[1]))
    return std::move(trials[1]);
  const auto merit = [](const Trial& trial) {
    const bool splits = trial.width > 1;
    return std::tuple(splits, trial.regularity, trial.share_of_values,
                      splits && trial.delimiter == '\t');
  };
  std::ranges::stable_sort(trials, std::greater(), merit);
  if (trials[0].width > 1 && merit(trials[0]) == merit(trials[1])) {
    refuse({request, trials[0].records[0].line},
           "two delimiters split the rows equally well; {} or {}",
           set_option("delimiter", std::string(1, trials[0].delimiter)),
           set_option("delimiter", std::string(1, trials[1].delimiter)));
  }
  // R's write.table separates quoted cells by spaces, which fits no other delimiter.
  if (trials[0].width == 1 && !trials[0].records.empty() && trials[0].records[0].badly_quoted > 0) {
    Trial spaces = try_delimiter(text, format, ' ');
    if (spaces.width > 1 && spaces.records[0].badly_quoted == 0) return spaces;
  }
  return std::move(trials[0]);
}

/// How well a record would do as the header of the ones below it.
enum class HeaderScore { none, doubtful, good };

HeaderScore header_score(const Record& record, std::span<const Record> below, size_t width) {
  const bool comment = record.cells[0].starts_with('#');
  if (width == 1) return comment && !below.empty() ? HeaderScore::none : HeaderScore::good;
  size_t named = 0, unnamed = 0;
  bool first = true;
  for (size_t i = 0; i < std::max(width, record.extent); ++i) {
    const auto fills = [i](const Record& row) { return i < row.extent && !row.cells[i].empty(); };
    if (fills(record)) {
      ++named;
      first = false;
    } else if (std::ranges::any_of(below, fills) && !std::exchange(first, false)) {
      // The first column may go without a name, as the index of pandas and R does.
      ++unnamed;
    }
  }
  if (named <= unnamed) return HeaderScore::none;
  return unnamed > 0 || comment || record.extent > width ? HeaderScore::doubtful
                                                         : HeaderScore::good;
}

/// The first record that names most columns, unless it is doubtful and a plain header follows.
size_t header_index(const Trial& trial) {
  const std::span records = trial.records;
  std::optional<size_t> doubtful;
  for (size_t i = 0; i < records.size(); ++i) {
    const auto below = records.subspan(i + 1);
    const HeaderScore score = header_score(records[i], below, trial.width);
    const bool closes_comments =
        doubtful && records[*doubtful].cells[0].starts_with('#') && !has_values(records[i]);
    if (score == HeaderScore::doubtful && (!doubtful || closes_comments)) doubtful = i;
    if (score != HeaderScore::good) continue;
    const bool plainly_names = !has_values(records[i]) && std::ranges::any_of(below, has_values);
    if (plainly_names) return i;
    // Names over rows that are too wide for them: that is for the rows' check to report.
    const bool follows_names =
        i > 0 && has_values(records[i]) && records[i - 1].extent > 1 && !has_values(records[i - 1]);
    return doubtful.value_or(follows_names ? i - 1 : i);
  }
  return doubtful.value_or(0);
}

bool is_valid_delimiter(char c) { return is_ascii(c) && c != '"' && c != '\r' && c != '\n'; }

/// The delimiter of Excel's first line, `sep=;`.
std::optional<char> announced_delimiter(std::string_view text) {
  take_prefix(text, "\"");
  if (text.size() < 5 || plain(text.substr(0, 4)) != "sep=") return std::nullopt;
  return is_valid_delimiter(text[4]) ? std::optional(text[4]) : std::nullopt;
}

std::optional<char> requested_delimiter(const std::string& delimiter) {
  if (delimiter.empty()) return std::nullopt;
  if (delimiter == "tab" || delimiter == "\\t") return '\t';
  if (delimiter == "space") return ' ';
  if (delimiter.size() == 1 && is_valid_delimiter(delimiter[0])) return delimiter[0];
  fail(R"(read_csv: delimiter must be "tab", "space" or one character but a quote, and is {})",
       shown(delimiter));
}

/// Whether the delimiter would split a column into several, with `least_numbers` in each row.
bool splits_further(std::span<const Record> records, size_t column, char delimiter,
                    int least_numbers) {
  size_t width = 0;
  bool has_text = false;
  for (const Record& record : records) {
    const std::string_view cell = column < record.extent ? record.cells[column] : "";
    Record parts;
    RecordReader(cell, {delimiter}).next(parts);
    if (parts.cells.size() < std::max<size_t>(width, 2)) return false;
    if (width == 0) width = parts.cells.size();
    if (&record == records.data()) continue;
    const bool padded = cell.find("  ") != std::string_view::npos;
    if ((delimiter == ' ' && parts.cells.size() > width) ||
        std::ranges::count(parts.cells, ColumnKind::number, kind_of) < (padded ? 1 : least_numbers))
      return false;
    has_text = has_text || kind_of(cell) == ColumnKind::text;
  }
  return has_text;
}

/// Reports cells that seem to be several each; true if spaces separate them.
bool report_unsplit_cells(const Request& request, const Trial& trial,
                          std::span<const Record> records) {
  const bool alone = trial.width == 1;
  for (size_t column = 0; column < trial.width && (alone || trial.delimiter == '\t'); ++column) {
    for (const char delimiter : std::string_view(alone ? ",; " : " ")) {
      const bool lenient = alone && (delimiter != ' ' || request.options.header_line != 0);
      if (!splits_further(records, column, delimiter, lenient ? 1 : 2)) continue;
      report(
          {request, records[1].line, column + 1},
          "{} looks like several cells in one; {}, or {} if it is one",
          shown(records[1].cells[column]),
          delimiter == ' ' ? set_option("delimiter", "space") : "remove the quotes around each row",
          set_option("delimiter", "tab"));
      if (delimiter != ' ') throw_problems(request);
      return true;
    }
  }
  return false;
}

/// R's write.table starts each row with a unique name, and has no cell for it in the header.
bool has_row_names(std::span<const Record> records, char delimiter) {
  const size_t width = records[0].cells.size() + 1;
  std::set<std::string_view> names;
  bool fills_last_column = false;
  for (const Record& row : records.subspan(1)) {
    // Without quotes, a decimal comma would explain the extra cell just as well.
    const bool plausible = row.starts_quoted || (delimiter != ',' && has_values(row));
    if (!plausible || row.cells.size() != width || !names.insert(row.cells[0]).second) return false;
    fills_last_column = fills_last_column || row.extent == width;
  }
  return fills_last_column;
}

}  // namespace

Layout find_layout(const Request& request, std::string_view text) {
  const CsvOptions& options = request.options;
  const std::optional<char> announced = announced_delimiter(text);
  const std::optional<char> requested = requested_delimiter(options.delimiter);
  const std::optional<char> known = requested ? requested : announced;
  Layout layout;
  layout.first_line = std::max<int64_t>(options.header_line.value_or(0), announced ? 2 : 1);
  layout.skipped_lines = {options.skip_lines.begin(), options.skip_lines.end()};
  Trial trial = known ? try_delimiter(text, layout, *known) : best_trial(request, text, layout);
  if (trial.records.empty() && layout.first_line > 2)
    refuse({request}, "there is nothing from line {} on; header_line is too large",
           layout.first_line);
  if (trial.records.empty()) refuse({request}, "the file is empty");

  const auto from_header = [&] {
    return std::span(trial.records).subspan(options.header_line ? 0 : header_index(trial));
  };
  auto records = from_header();
  if (!requested && report_unsplit_cells(request, trial, records)) {
    trial = try_delimiter(text, layout, ' ');
    records = from_header();
  }
  layout.delimiter = trial.delimiter;
  layout.first_line = records[0].line;
  layout.has_row_names = options.header_line != 0 && has_row_names(records, trial.delimiter);
  const std::string place = describe({request, layout.first_line});
  if (records.size() < trial.records.size())
    inform("{}: this line is read as the header; those above it are skipped", place);
  if (layout.has_row_names) {
    send_message(
        records[1].starts_quoted ? Severity::info : Severity::warning,
        place + ": the header is one cell short, so the first column is read as row names");
  }
  return layout;
}

}  // namespace fulgur::detail::csv
