#include "core/csv_records.h"

#include <algorithm>

#include "core/csv_text.h"
#include "core/text.h"

namespace fulgur::detail::csv {

namespace {

/// Trimmed, and without the apostrophe that keeps a spreadsheet from running it as a formula.
std::string_view cleaned(std::string_view cell, bool quoted) {
  cell = trim(cell);
  // Some exports put all text in apostrophes, as in '-'.
  if (!cell.starts_with('\'') || (!quoted && cell.ends_with('\''))) return cell;
  return cell.substr(is_formula(cell) ? 1 : 0);
}

}  // namespace

std::vector<std::string> Record::texts() const {
  std::vector<std::string> all(cells.begin(), cells.end());
  for (const size_t index : escaped) {
    all[index].clear();
    for (size_t at = 0; at < cells[index].size(); at += cells[index][at] == '"' ? 2 : 1)
      all[index] += cells[index][at];
  }
  return all;
}

bool RecordReader::next(Record& record) {
  record.empty_cells_above = 0;
  while (at_ < text_.size()) {
    if (skip_line()) continue;
    record.line = line_;
    record.cells.clear();
    record.escaped.clear();
    record.extent = record.badly_quoted = 0;
    record.starts_quoted = text_[at_] == '"';
    for (bool more = true; more; ++at_) {
      record.cells.push_back(take_cell(record));
      const bool too_wide = record.cells.size() > most_columns + 1;
      if (too_wide) at_ = std::min(text_.find('\n', at_), text_.size());
      if (too_wide || !record.cells.back().empty()) record.extent = record.cells.size();
      more = at_ < text_.size() && is_delimiter(text_[at_]);
    }
    ++line_;
    record.has_line_end = at_ <= text_.size();
    if (record.extent > 0 || record.badly_quoted > 0) return true;
    record.empty_cells_above = record.cells.size();
  }
  return false;
}

bool RecordReader::skip_line() {
  // Text that is copied from a chat or a README may still have its fence.
  if (line_ >= format_.first_line && !format_.skipped_lines.contains(line_) &&
      !text_.substr(at_).starts_with("```"))
    return false;
  at_ = std::min(text_.find('\n', at_), text_.size() - 1) + 1;
  ++line_;
  return true;
}

std::string_view RecordReader::take_bare_cell() {
  const size_t begin = at_;
  while (at_ < text_.size() && !is_delimiter(text_[at_]) && text_[at_] != '\n') ++at_;
  return text_.substr(begin, at_ - begin);
}

std::string_view RecordReader::take_cell(Record& record) {
  const size_t begin = at_;
  at_ =
      std::min(text_.find_first_not_of(format_.delimiter == '\t' ? " " : " \t", at_), text_.size());
  // Exports for Excel write ="007", which keeps the zeros.
  if (text_.substr(at_).starts_with("=\"")) ++at_;
  if (at_ == text_.size() || text_[at_] != '"') {
    if (!format_.verbatim) return cleaned(take_bare_cell(), /*quoted=*/false);
    at_ = begin;
    return take_bare_cell();
  }

  size_t close = text_.find('"', at_ + 1);
  bool escaped = false;
  while (close < text_.size() - 1 && text_[close + 1] == '"') {
    escaped = true;
    close = text_.find('"', close + 2);
  }
  if (close != std::string_view::npos) {
    const size_t open = std::exchange(at_, close + 1);
    if (trim(take_bare_cell()).empty()) {
      const std::string_view cell = text_.substr(open + 1, close - open - 1);
      line_ += std::ranges::count(cell, '\n');
      if (escaped) record.escaped.push_back(record.cells.size());
      return format_.verbatim ? cell : cleaned(cell, /*quoted=*/true);
    }
    at_ = open;
  }
  if (record.badly_quoted == 0) record.badly_quoted = record.cells.size() + 1;
  return trim(take_bare_cell());
}

}  // namespace fulgur::detail::csv
