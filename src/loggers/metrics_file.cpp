#include "loggers/metrics_file.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <system_error>
#include <utility>

#include "core/fail.h"
#include "loggers/metrics_format.h"

namespace fulgur::detail {

namespace fs = std::filesystem;

namespace {

/// Files are written in pieces of this size, and syncing one costs about as much.
constexpr size_t csv_piece_bytes = size_t{1} << 16U;

/// Renames the file, and returns its new name.
std::string keep_under_number(const fs::path& path) {
  for (int number = 1;; ++number) {
    const fs::path other = fs::path(path).replace_extension(fmt::format(".{}.csv", number));
    if (fs::exists(other)) continue;
    std::error_code error;
    fs::rename(path, other, error);
    if (error) fail("CSVLogger: cannot rename \"{}\": {}", path.string(), error.message());
    return other.filename().string();
  }
}

bool is_prefix_of(const File& part, const File& whole) {
  bool same = part.size() <= whole.size();
  uint64_t offset = 0;
  std::string expected;
  part.read_pieces([&](std::string_view piece) {
    if (!same) return;
    expected.resize(piece.size());
    whole.read_at(std::exchange(offset, offset + piece.size()), expected.data(), piece.size());
    same = piece == expected;
  });
  return same;
}

}  // namespace

MetricsFile::MetricsFile(fs::path path, std::optional<int64_t> rows_to_keep)
    : path_(std::move(path)) {
  if (fs::exists(path_)) {
    load(rows_to_keep);
    rewrite(/*room=*/0);
  }
  for (size_t i = 0; i < columns_.size(); ++i) column_of_.emplace(columns_[i], i);
}

void MetricsFile::load(std::optional<int64_t> rows_to_keep) {
  const File file(path_, O_RDONLY);
  bool drops_rows = false, is_sorted = true;
  double step = -HUGE_VAL;
  size_t used_columns = 2;
  auto columns = read_rows(file, rows_to_keep.value_or(0), [&](std::string_view row) {
    drops_rows = rows() == rows_to_keep;
    if (drops_rows) return;
    remember(row);
    const double before = std::exchange(step, step_in(row));
    is_sorted = is_sorted && before <= step;
    used_columns =
        std::max(used_columns, count_cells(row.substr(0, row.find_last_not_of(',') + 1)));
  });
  if (!columns) {
    journal_ = {};
    warn(
        "CSVLogger: \"{}\" was modified after it was written, so it is kept as {} and a new file "
        "is started",
        path_.string(), keep_under_number(path_));
    return;
  }
  columns_ = std::move(*columns);
  if (!drops_rows) return;

  // The run will make most of these rows again, but not those of a test or a wrap-up.
  replace_file(fs::path(path_) += ".before-resume", file);
  if (!is_sorted) {
    warn(
        "CSVLogger: the rows of \"{0}\" are not in the order of the steps, so resuming may drop "
        "the wrong ones; all are kept in {0}.before-resume",
        path_.string());
  }
  // Columns were added in order, so those that only the dropped rows needed are the last ones.
  columns_.resize(used_columns);
}

void MetricsFile::remember(std::string_view row) {
  journal_.add(row.substr(0, row.find_last_not_of(',') + 1), path_.parent_path());
}

void MetricsFile::rewrite(size_t room) {
  std::string text;
  for (const std::string& name : columns_) text += (text.empty() ? "" : ",") + header_cell(name);
  const size_t header_size = text.size();
  text.append(1 + room, '\n');
  FileReplacement replacement(path_);
  journal_.for_each([&](std::string_view row) {
    text.append(row).append(columns_.size() - count_cells(row), ',').push_back('\n');
    if (text.size() >= csv_piece_bytes) replacement.write(std::exchange(text, {}));
  });
  replacement.write(text);
  replacement.commit();
  size_ = file_.emplace(path_, O_RDWR | O_APPEND).size();
  header_size_ = header_size;
  room_ = room;
  rewrite_cost_ += size_ + csv_piece_bytes;
}

void MetricsFile::add_columns(const Metrics& values) {
  std::string added;
  for (const auto& [name, value] : values) {
    if (!column_of_.try_emplace(name, columns_.size()).second) continue;
    columns_.push_back(name);
    added += "," + header_cell(name);
  }
  if (file_ && added.empty()) return;
  if (added.size() < room_) {
    File(path_, O_WRONLY).write_at(header_size_, added);
    header_size_ += added.size();
    room_ -= added.size();
    return;
  }
  // Rewriting for each new name would take quadratic time in a run that keeps adding them. Such a
  // run gets empty lines under the header, into which that grows while old rows stay short.
  const bool keeps_adding = room_ > 0 || rewrite_cost_ > (8 * size_) + (32 * csv_piece_bytes);
  rewrite(keeps_adding ? header_size_ + added.size() : 0);
}

void MetricsFile::append(int64_t epoch, int64_t step, const Metrics& values) {
  add_columns(values);
  std::vector<const double*> cells(columns_.size());
  for (const auto& [name, value] : values) cells[column_of_.at(name)] = &value;

  // A logged "epoch" or "step" takes the place of the loop's own.
  std::string row;
  for (size_t i = 0; i < cells.size(); ++i) {
    if (i > 0) row += ',';
    if (cells[i]) {
      row += std::isnan(*cells[i]) ? "nan" : fmt::format("{}", *cells[i]);
    } else if (i < 2) {
      row += std::to_string(i == 0 ? epoch : step);
    }
  }
  remember(row);
  file_->write(row += '\n');
  size_ += row.size();
}

bool MetricsFile::is_intact() const {
  return file_ ? file_->is_intact(size_) : fs::is_directory(path_.parent_path());
}

void MetricsFile::restore(fs::path path) {
  path_ = std::move(path);
  if (!file_) return;
  if (!fs::exists(path_)) {
    warn("CSVLogger: \"{}\" was removed or moved, so all its rows are written again",
         file_->path().string());
  } else if (file_->size() != size_ || !is_prefix_of(File(path_, O_RDONLY), *file_)) {
    warn("CSVLogger: \"{}\" was changed during the run, so it is kept as {} and written again",
         path_.string(), keep_under_number(path_));
  }
  rewrite(room_);
}

void MetricsFile::finish() {
  if (room_ > 0) rewrite(/*room=*/0);
}

std::vector<Panel> MetricsFile::curves() const { return curves_of(columns_, journal_); }

}  // namespace fulgur::detail
