#include "loggers/metrics_file.h"

#include <fcntl.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "core/fail.h"

namespace fulgur::detail {

namespace fs = std::filesystem;

namespace {

std::string quote_if_needed(std::string name) {
  // A spreadsheet would run such a name as a formula. An apostrophe in front keeps it text.
  if (name.find_first_of("=+-@\t\r'") == 0) name.insert(0, 1, '\'');
  if (name.find_first_of(",;\t\"\r\n") == std::string::npos) return name;
  std::string quoted = "\"";
  for (const char letter : name) quoted.append(letter == '"' ? 2 : 1, letter);
  return quoted + '"';
}

/// Takes the header off the front of `text`.
std::vector<std::string> take_header(std::string_view& text) {
  std::vector<std::string> names(1);
  bool quoted = false;
  for (char previous = '\0'; !text.empty();) {
    const char letter = text.front();
    text.remove_prefix(1);
    if (letter == '"') {
      quoted = !quoted;
      if (quoted && previous == '"') names.back() += '"';
    } else if (!quoted && letter == '\n') {
      break;
    } else if (!quoted && letter == ',') {
      names.emplace_back();
    } else if (quoted || letter != '\r') {
      names.back() += letter;
    }
    previous = letter;
  }
  for (std::string& name : names) name.erase(0, name.starts_with('\'') ? 1 : 0);
  return names;
}

std::string number_text(double value) {
  return std::isnan(value) ? "nan" : fmt::format("{}", value);
}

/// Whether the row is as append writes them: an epoch, a step, and then numbers or nothing.
bool is_whole_row(std::string_view row, size_t columns) {
  if (std::ranges::count(row, ',') + 1 != static_cast<std::ptrdiff_t>(columns)) return false;
  for (size_t column = 0; column < columns; ++column) {
    const size_t size = std::min(row.find(','), row.size());
    const char* first = row.data();
    double value = 0;
    if (size == 0 ? column < 2 : std::from_chars(first, first + size, value).ptr != first + size)
      return false;
    row.remove_prefix(std::min(size + 1, row.size()));
  }
  return true;
}

double step_in(const std::string& row) {
  double step = 0;
  std::from_chars(row.data() + row.find(',') + 1, row.data() + row.size(), step);
  return step;
}

fs::path unused_name_beside(const fs::path& path) {
  for (int number = 1;; ++number) {
    fs::path other = fs::path(path).replace_extension(fmt::format(".{}.csv", number));
    if (!fs::exists(other)) return other;
  }
}

}  // namespace

MetricsFile::MetricsFile(fs::path path, std::optional<int64_t> rows_to_keep)
    : path_(std::move(path)) {
  if (!fs::exists(path_)) return;
  std::vector<std::string> rows = recover_rows(rows_to_keep.value_or(0));
  if (rows_to_keep && *rows_to_keep < std::ssize(rows)) {
    // The run will make most of these rows again, but not those of a test or a wrap-up.
    replace_file(fs::path(path_) += ".before-resume", File(path_, O_RDONLY).read_all());
    rows.resize(*rows_to_keep);
    if (!std::ranges::is_sorted(rows, {}, step_in)) {
      warn(
          "CSVLogger: the rows of \"{0}\" are not in the order of the steps, so resuming may drop "
          "the wrong ones; all are kept in {0}.before-resume",
          path_.string());
    }
    // Columns were added in order, so those that only the dropped rows needed are the last ones.
    while (columns_.size() > 2 &&
           std::ranges::all_of(rows, [](const auto& row) { return row.ends_with(','); })) {
      columns_.pop_back();
      for (std::string& row : rows) row.pop_back();
    }
  }
  rewrite(rows);
}

std::vector<std::string> MetricsFile::recover_rows(int64_t whole_rows) {
  if (!fs::exists(path_)) return {};
  const std::string bytes = File(path_, O_RDONLY).read_all();
  if (auto rows = parse(bytes, whole_rows)) return std::move(*rows);
  const fs::path aside = unused_name_beside(path_);
  replace_file(aside, bytes);
  warn("CSVLogger: \"{}\" is not as it was written, so it is kept as {} and begun anew",
       path_.string(), aside.filename().string());
  return {};
}

std::optional<std::vector<std::string>> MetricsFile::parse(std::string_view text,
                                                           int64_t whole_rows) {
  // Some spreadsheets end lines with a carriage return alone.
  if (text.find('\n') == std::string_view::npos) return std::nullopt;
  const std::vector<std::string> names = take_header(text);
  if (names.size() < 2 || names[0] != "epoch" || names[1] != "step") return std::nullopt;

  std::vector<std::string> rows;
  for (size_t end = text.find('\n'); end != std::string_view::npos; end = text.find('\n')) {
    std::string_view row = text.substr(0, end);
    text.remove_prefix(end + 1);
    if (row.ends_with('\r')) row.remove_suffix(1);
    if (!is_whole_row(row, names.size())) return std::nullopt;
    rows.emplace_back(row);
  }
  // A kill can cut a row short, even within its last number; an editor drops only the line end.
  if (is_whole_row(text, names.size()) && (text.ends_with(',') || std::ssize(rows) < whole_rows)) {
    rows.emplace_back(text);
  } else if (!text.empty()) {
    warn("CSVLogger: the last row of \"{}\" may have been cut short, and is dropped: {}",
         path_.string(), text.substr(0, 200));
  }
  columns_ = names;
  return rows;
}

void MetricsFile::rewrite(const std::vector<std::string>& rows) {
  std::string text;
  for (const std::string& name : columns_)
    text += (text.empty() ? "" : ",") + quote_if_needed(name);
  text += '\n';
  for (const std::string& row : rows) {
    text.append(row)
        .append(columns_.size() - 1 - std::ranges::count(row, ','), ',')
        .push_back('\n');
  }
  replace_file(path_, text);
  file_.emplace(path_, O_WRONLY | O_APPEND);
  rows_ = std::ssize(rows);
}

std::vector<Panel> MetricsFile::curves() {
  const std::vector<std::string> rows = recover_rows(rows_);
  std::vector<Panel> panels;
  panels.reserve(columns_.size());
  for (const std::string& name : columns_) panels.push_back({.title = name, .x_label = "step"});
  for (std::string_view row : rows) {
    double step = 0;
    for (size_t column = 0; column < panels.size(); ++column) {
      const size_t end = std::min(row.find(','), row.size());
      const char* first = row.data();
      if (double value = 0; std::from_chars(first, first + end, value).ec == std::errc()) {
        if (column == 1) step = value;
        if (column > 1) panels[column].points.push_back({.x = step, .y = value});
      }
      row.remove_prefix(std::min(end + 1, row.size()));
    }
  }
  std::erase_if(panels, [](const Panel& panel) { return panel.points.empty(); });
  std::ranges::sort(panels, {}, &Panel::title);
  return panels;
}

void MetricsFile::append(int64_t epoch, int64_t step, const Metrics& values) {
  const auto is_new = [&](const auto& entry) {
    return std::ranges::find(columns_, entry.first) == columns_.end();
  };
  if (!file_ || std::ranges::any_of(values, is_new)) {
    const std::vector<std::string> rows = recover_rows(rows_);
    for (const auto& entry : values) {
      if (is_new(entry)) columns_.push_back(entry.first);
    }
    rewrite(rows);
  }

  // A logged "epoch" or "step" takes the place of the loop's own.
  std::string row;
  for (size_t i = 0; i < columns_.size(); ++i) {
    if (const auto value = values.get(columns_[i])) {
      row += number_text(*value);
    } else if (i < 2) {
      row += std::to_string(i == 0 ? epoch : step);
    }
    row += i + 1 < columns_.size() ? ',' : '\n';
  }
  file_->write(row);
  ++rows_;
}

}  // namespace fulgur::detail
