#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "core/files.h"
#include "fulgur/metrics/metrics.h"
#include "loggers/svg_plot.h"

namespace fulgur::detail {

/// A metrics.csv. Each row is written at once, and a new name adds a column to the whole file.
class MetricsFile {
 public:
  /// Goes on with the file if there is one, keeping at most `rows_to_keep` of its rows.
  MetricsFile(std::filesystem::path path, std::optional<int64_t> rows_to_keep);

  void append(int64_t epoch, int64_t step, const Metrics& values);
  int64_t rows() const { return rows_; }
  /// Each metric of the file against the step.
  std::vector<Panel> curves();

 private:
  /// The rows on disk. A file that someone has edited is set aside, and counts as empty.
  /// `whole_rows` are known to have been written to their ends.
  std::vector<std::string> recover_rows(int64_t whole_rows);
  /// The complete rows, with the header read into columns_; nothing if the text is not ours.
  std::optional<std::vector<std::string>> parse(std::string_view text, int64_t whole_rows);
  void rewrite(const std::vector<std::string>& rows);

  std::filesystem::path path_;
  std::vector<std::string> columns_{"epoch", "step"};
  std::optional<File> file_;
  int64_t rows_ = 0;
};

}  // namespace fulgur::detail
