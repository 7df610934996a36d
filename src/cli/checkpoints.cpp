#include "cli/checkpoints.h"

#include "core/fail.h"
#include "core/run_folder.h"
#include "metrics/metric_store.h"
#include "trainer/find_checkpoint.h"

namespace fulgur::detail {

namespace fs = std::filesystem;

namespace {

/// The state of the first ModelCheckpoint that has a monitor.
State monitoring_state(const CheckpointFile& file) {
  const State callbacks = file.read("callbacks");
  for (const std::string& name : callbacks.keys()) {
    auto saved = callbacks.get<State>(name);
    if (name.starts_with("fulgur::ModelCheckpoint#") && !saved.get<std::string>("monitor").empty())
      return saved;
  }
  return {};
}

}  // namespace

std::vector<fs::path> runs_in(const fs::path& folder) {
  const fs::path whole = (fs::absolute(folder) / "").lexically_normal().parent_path();
  std::vector<fs::path> runs =
      RunFolder(whole.filename() == "fulgur_logs" ? whole.parent_path() : whole).existing();
  return runs.empty() ? std::vector{folder} : runs;
}

std::optional<CheckpointFile> pick_checkpoint(const std::vector<fs::path>& runs, Pick pick) {
  for (const fs::path& run : runs) {
    std::error_code unknown;
    const fs::path folder =
        fs::is_directory(run / "checkpoints", unknown) ? run / "checkpoints" : run;
    if (auto file = pick == Pick::best ? best_checkpoint_in(folder) : last_checkpoint_in(folder))
      return file;
  }
  return std::nullopt;
}

CheckpointFile checkpoint_at(const fs::path& path, Pick pick) {
  if (std::error_code unknown; !fs::is_directory(path, unknown)) return CheckpointFile(path);
  auto file = pick_checkpoint(runs_in(path), pick);
  if (!file) file = pick_checkpoint(runs_in(path), Pick::last);
  if (!file)
    fail("there is no checkpoint in \"{}\"; name a run's folder, or a file", path.string());
  return std::move(*file);
}

CheckpointFile named_checkpoint(const fs::path& name) {
  if ((name != "best" && name != "last") || fs::exists(name))
    return checkpoint_at(name, Pick::best);
  return checkpoint_at(".", name == "best" ? Pick::best : Pick::last);
}

Metrics metrics_in(const CheckpointFile& file) {
  if (const State ranks = file.read("ranks"); ranks.contains("0")) {
    MetricStore store;
    store.load(ranks.get<State>("0").get<State>("metrics"));
    return store.all();
  }
  const State saved = monitoring_state(file);
  const State kept = saved.empty() ? State() : saved.get<State>("kept");
  for (const std::string& place : kept.keys()) {
    const auto entry = kept.get<State>(place);
    if (entry.get<std::string>("file") == file.path().filename() && entry.contains("score"))
      return Metrics({{saved.get<std::string>("monitor"), entry.get<double>("score")}});
  }
  return {};
}

std::string monitor_in(const CheckpointFile& file) {
  const State saved = monitoring_state(file);
  return saved.empty() ? "" : saved.get<std::string>("monitor");
}

}  // namespace fulgur::detail
