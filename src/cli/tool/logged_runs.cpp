#include "cli/tool/logged_runs.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <fnmatch.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <cstring>
#include <exception>
#include <functional>
#include <set>
#include <system_error>
#include <utility>

#include "cli/process.h"
#include "core/encoding.h"
#include "core/files.h"
#include "core/text.h"
#include "core/unicode.h"

namespace fulgur::detail {

namespace fs = std::filesystem;

namespace {

constexpr size_t most_hyperparameter_bytes = size_t{1} << 20U;
/// Aliases can make a small file stand for a huge one.
constexpr int most_hyperparameter_nodes = 100'000;
constexpr size_t most_labelled_hyperparameters = 4;

class HyperparameterReader {
 public:
  std::map<std::string, std::string> values;

  void add(const std::string& name, const YAML::Node& node, int depth) {
    if (!node.IsMap() || node.size() == 0) {
      if (!name.empty()) values[name] = text_of(node, depth);
      return;
    }
    count(depth);
    for (const auto& entry : node)
      add((name.empty() ? "" : name + "/") + text_of(entry.first, depth + 1), entry.second,
          depth + 1);
  }

 private:
  void count(int depth) {
    if (++nodes_ > most_hyperparameter_nodes || depth > 32) fail("it is too large or too deep");
  }

  std::string text_of(const YAML::Node& node, int depth) {
    count(depth);
    if (node.IsScalar()) return valid_utf8(node.Scalar(), 1000);
    if (node.IsNull()) return "null";
    Words items;
    for (const auto& item : node) {
      items.push_back(node.IsMap()
                          ? text_of(item.first, depth + 1) + ": " + text_of(item.second, depth + 1)
                          : text_of(item, depth + 1));
    }
    return fmt::format("{}{}{}", node.IsMap() ? '{' : '[', fmt::join(items, ", "),
                       node.IsMap() ? '}' : ']');
  }

  int nodes_ = 0;
};

std::map<std::string, std::string> read_hyperparameters(const fs::path& path) try {
  if (!fs::is_regular_file(path)) return {};
  if (fs::file_size(path) > most_hyperparameter_bytes) fail("it has more than 1 MiB");
  HyperparameterReader reader;
  reader.add("", YAML::Load(decoded_text(File(path, O_RDONLY).read_all())), 0);
  return reader.values;
} catch (const std::exception& error) {
  warn("\"{}\" is left out: {}", path.string(), error.what());
  return {};
}

LoggedRun run_with(std::string name, const fs::path& metrics_file) {
  const fs::path folder = metrics_file.parent_path();
  LoggedRun run{.name = std::move(name),
                .metrics_file = metrics_file,
                .hyperparameters = read_hyperparameters(folder / ".." / "trial.yaml")};
  run.hyperparameters.merge(read_hyperparameters(folder / "hparams.yaml"));
  return run;
}

/// A run that has yet to log its first row has only the others.
bool is_run_folder(const fs::path& folder) {
  std::error_code unknown;
  return fs::exists(folder / "metrics.csv", unknown) || fs::exists(folder / "status.json", unknown);
}

/// So that version_10 follows version_9.
bool comes_before(const fs::path& a, const fs::path& b) {
  return strverscmp(a.c_str(), b.c_str()) < 0;
}

void add_run_folders(const fs::path& folder, int depth, std::vector<fs::path>& found) {
  std::error_code absent;
  for (const auto& entry : fs::directory_iterator(folder, absent)) {
    if (is_run_folder(entry.path())) {
      found.push_back(entry.path());
    } else if (depth > 1 && entry.is_directory(absent)) {
      add_run_folders(entry.path(), depth - 1, found);
    }
  }
}

std::vector<fs::path> run_folders_in(const fs::path& place) {
  if (is_run_folder(place)) return {place};
  for (const fs::path& folder : {place / "fulgur_logs", place / "lightning_logs", place}) {
    // Names and sweeps add levels. Any other folder may be as large as a home.
    const fs::path whole = fs::absolute(folder).lexically_normal();
    std::vector<fs::path> found;
    add_run_folders(folder, std::ranges::count(whole, "fulgur_logs") > 0 ? 5 : 1, found);
    std::ranges::sort(found, comes_before);
    if (!found.empty()) return found;
  }
  return {};
}

}  // namespace

std::vector<LoggedRun> find_runs(const fs::path& place) {
  std::error_code unknown;
  if (fs::exists(place, unknown) && !fs::is_directory(place, unknown))
    return {run_with(place.string(), place)};
  std::vector<LoggedRun> runs;
  for (const fs::path& folder : run_folders_in(place))
    runs.push_back(
        run_with(short_path(fs::absolute(folder).lexically_normal()), folder / "metrics.csv"));
  return runs;
}

std::vector<LoggedRun> read_runs(const Words& places, const std::string& x) {
  std::vector<LoggedRun> runs;
  for (const std::string& place : places.empty() ? Words{"."} : places) {
    std::vector<LoggedRun> found = find_runs(place);
    if (std::error_code unknown; !fs::exists(place, unknown)) fail("there is no \"{}\"", place);
    if (found.empty()) {
      fail(
          "there is no metrics.csv in \"{}\", or in runs below it; name a run's folder, such as "
          "fulgur_logs/version_0",
          place);
    }
    for (LoggedRun& run : found) {
      if (fs::exists(run.metrics_file)) run.curves = read_curves(run.metrics_file, x);
      runs.push_back(std::move(run));
    }
  }
  return runs;
}

Words differing_hyperparameters(const std::vector<LoggedRun>& runs) {
  std::map<std::string, std::pair<std::set<std::string>, size_t>> seen;
  for (const LoggedRun& run : runs) {
    for (const auto& [name, value] : run.hyperparameters) {
      seen[name].first.insert(value);
      ++seen[name].second;
    }
  }
  Words names;
  for (const auto& [name, values] : seen) {
    if (values.first.size() > 1 || values.second < runs.size()) names.push_back(name);
  }
  // Nested ones can be many, such as an encoder's statistics, and a label has room for few.
  std::ranges::stable_sort(names, {},
                           [](const std::string& name) { return std::ranges::count(name, '/'); });
  return names;
}

Words labels_of(const std::vector<LoggedRun>& runs) {
  const Words differing = differing_hyperparameters(runs);
  Words labels;
  for (const LoggedRun& run : runs) {
    Words values;
    for (const std::string& name : differing) {
      const auto found = run.hyperparameters.find(name);
      if (found == run.hyperparameters.end()) continue;
      const std::string shown = valid_utf8(found->second, 24);
      values.push_back(
          values.size() < most_labelled_hyperparameters
              ? fmt::format("{}={}{}", name, shown, shown == found->second ? "" : "...")
              : "...");
      if (values.size() > most_labelled_hyperparameters) break;
    }
    labels.push_back(values.empty() ? run.name
                                    : fmt::format("{} ({})", run.name, fmt::join(values, ", ")));
  }
  return labels;
}

bool matches_metric(const std::string& pattern, const std::string& name) {
  return name == pattern || fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
}

Words chosen_metrics(const std::vector<LoggedRun>& runs, const Words& patterns) {
  std::set<std::string> sorted;
  for (const LoggedRun& run : runs) {
    for (const auto& entry : run.curves) sorted.insert(entry.first);
  }
  Words logged(sorted.begin(), sorted.end());
  if (patterns.empty()) return logged;
  Words chosen;
  for (const std::string& pattern : patterns) {
    const auto matches = std::bind_front(matches_metric, pattern);
    if (std::ranges::none_of(logged, matches)) {
      fail_usage("--metric: \"{}\" is not one of {}{}", pattern, join_names(logged),
                 did_you_mean(pattern, logged));
    }
    for (const std::string& name : logged) {
      if (matches(name) && std::ranges::count(chosen, name) == 0) chosen.push_back(name);
    }
  }
  return chosen;
}

Panel panel_for(const std::string& metric, const std::vector<LoggedRun>& runs,
                const std::string& x) {
  Panel panel{.title = metric, .x_label = x};
  for (size_t i = 0; i < runs.size(); ++i) {
    auto& points = i == 0 ? panel.points : panel.further_curves.emplace_back();
    if (runs[i].curves.contains(metric)) points = runs[i].curves.at(metric);
  }
  return panel;
}

}  // namespace fulgur::detail
