// The runs that a person names to plot, watch or report.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "cli/tool/run_curves.h"
#include "cli/words.h"

namespace fulgur::detail {

struct LoggedRun {
  std::string name;  ///< Its path, as short as the working directory allows.
  std::filesystem::path metrics_file;
  std::map<std::string, std::string> hyperparameters{};  ///< Nested ones as "outer/inner".
  RunCurves curves{};

  std::filesystem::path folder() const { return metrics_file.parent_path(); }
};

/// The runs at a place, in the order of their names and without their curves: a metrics.csv, its
/// folder, or a folder that has fulgur_logs, lightning_logs or runs in it.
std::vector<LoggedRun> find_runs(const std::filesystem::path& place);

/// Those at all places, or in the working directory, with their curves against `x`. A place without
/// any is an error.
std::vector<LoggedRun> read_runs(const Words& places, const std::string& x);

/// The names of the hyperparameters in which the runs differ, the least nested first.
Words differing_hyperparameters(const std::vector<LoggedRun>& runs);
/// Each run's name, followed by its values of those.
Words labels_of(const std::vector<LoggedRun>& runs);

/// The logged metrics that match the patterns, or all. A pattern without a match is an error.
Words chosen_metrics(const std::vector<LoggedRun>& runs, const Words& patterns);
bool matches_metric(const std::string& pattern, const std::string& name);

/// One metric, with a curve for each run.
Panel panel_for(const std::string& metric, const std::vector<LoggedRun>& runs,
                const std::string& x);

}  // namespace fulgur::detail
