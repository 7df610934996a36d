#include "trainer/status_file.h"

#include <nlohmann/json.hpp>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <exception>
#include <filesystem>
#include <fstream>
#include <optional>
#include <system_error>

#include "core/environment.h"
#include "trainer/session.h"
#include "verify/check_names.h"

namespace fulgur::detail {

namespace {

constexpr std::chrono::seconds status_interval(1);

/// How near the fit is to the first of its limits, from 0 to 1.
std::optional<double> share_done(const Run& run) {
  const RunLimits& limits = run.stop.limits;
  const Cursor& cursor = run.progress.cursor;
  std::optional<double> share;
  const auto consider = [&](double done, double all) {
    share = std::max(share.value_or(0), all > 0 ? std::min(done / all, 1.0) : 1);
  };
  if (limits.max_steps)
    consider(static_cast<double>(run.progress.global_step), static_cast<double>(*limits.max_steps));
  if (limits.max_time) consider(run.stop.timer.total().count(), limits.max_time->count());
  if (limits.max_epochs) {
    const auto batches = static_cast<double>(run.progress.num_batches.value_or(INT64_MAX));
    consider(static_cast<double>(cursor.epoch) +
                 (static_cast<double>(cursor.batches) / std::max(batches, 1.0)),
             static_cast<double>(*limits.max_epochs));
  }
  return share;
}

nlohmann::json alarming_findings(const Report& report) {
  auto found = nlohmann::json::array();
  for (const Finding& finding : findings_of(report)) {
    if (finding.verdict != Verdict::failed && finding.verdict != Verdict::warning) continue;
    found.push_back({{"check", name_of(finding.check)},
                     {"failed", finding.verdict == Verdict::failed},
                     {"observed", finding.text},
                     {"cause", finding.cause}});
  }
  return found;
}

nlohmann::json best_checkpoint_of(const Run& run) {
  for (const Hooks* hooks : run.hooks) {
    const auto* saver = dynamic_cast<const ModelCheckpoint*>(hooks);
    const std::optional<double> score = saver ? saver->best_model_score() : std::nullopt;
    if (!score) continue;
    return {
        {"file", saver->best_model_path().lexically_proximate(run.files.folder.path()).string()},
        {"monitor", saver->options().monitor},
        {"score", *score}};
  }
  return nullptr;
}

}  // namespace

void StatusFile::on_train_start(Context& context) {
  // A resumed run that has nothing left to do changes no file.
  has_trained_ = !context.restored_from();
  write(context);
}

void StatusFile::on_metrics(MetricsReady& ready) {
  if (std::chrono::steady_clock::now() < due_) return;
  has_trained_ = has_trained_ || ready.global_step() > run_of(ready).progress.first_step;
  // The counts of a validation are not those of the fit.
  if (ready.stage() == Stage::fit && !ready.ends_epoch()) write(ready);
}

void StatusFile::on_before_stop(Stopping& stopping) {
  constexpr std::array reasons{
      "max_epochs",     "max_steps",    "max_time", "early stopping or a hook",
      "the stop token", "fast_dev_run", "a signal"};
  static_assert(reasons.size() == static_cast<size_t>(StopReason::signal) + 1);
  const StopReason reason = stopping.reason();
  state_ =
      reason == StopReason::signal || reason == StopReason::cancelled ? "interrupted" : "finished";
  reason_ = reasons.at(static_cast<size_t>(reason));
  has_trained_ = has_trained_ || stopping.global_step() > run_of(stopping).progress.first_step;
  // The state is written at the end, when the last validation and the best checkpoint are in.
  due_ = decltype(due_)::max();
}

void StatusFile::on_exception(Failure& failure) {
  state_ = "failed";
  has_trained_ = true;
  try {
    std::rethrow_exception(failure.exception());
  } catch (const c10::Error& error) {
    reason_ = error.what_without_backtrace();
  } catch (const std::exception& error) {
    reason_ = error.what();
  } catch (...) {
    reason_ = "an exception of unknown type";
  }
}

void StatusFile::teardown(Context& context) { write(context); }

void StatusFile::write(const Context& context) {
  const Run& run = run_of(context);
  if (!has_trained_ || run.files.folder.path().empty()) return;
  due_ = std::chrono::steady_clock::now() + status_interval;
  nlohmann::json status{
      {"state", state_},
      {"reason", reason_},
      {"host", host_name()},
      {"pid", getpid()},
      {"epoch", context.current_epoch() + (run.progress.cursor.batches > 0 ? 1 : 0)},
      {"step", context.global_step()},
      {"seconds", run.stop.timer.total().count()},
      {"findings", alarming_findings(session_.verification())},
      {"best", best_checkpoint_of(run)}};
  if (const auto limit = context.max_epochs()) status["max_epochs"] = *limit;
  if (const auto limit = context.max_steps()) status["max_steps"] = *limit;
  if (const auto share = share_done(run)) {
    status["share_done"] = state_ == "finished" ? 1 : *share;
    const auto left = context.time_left();
    if (left && state_ == "running") status["seconds_left"] = left->count();
  }
  if (const Throughput& speed = run.clock.reading_on_host(); speed.batches() > 0)
    status["samples_per_second"] = speed.samples_per_second() * context.world_size();

  // Not synced, and never an error: training must neither wait nor end for the sake of a display.
  const std::filesystem::path path = run.files.folder.path() / "status.json";
  const std::filesystem::path draft = path.parent_path() / ".status.json";
  std::ofstream file(draft);
  file << status.dump(1, ' ', false, nlohmann::json::error_handler_t::replace) << '\n';
  file.close();
  std::error_code ignored;
  file ? std::filesystem::rename(draft, path, ignored)
       : void(std::filesystem::remove(draft, ignored));
}

}  // namespace fulgur::detail
