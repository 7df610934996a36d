#pragma once

#include <torch/optim/optimizer.h>

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string_view>
#include <vector>

#include "fulgur/core/number.h"
#include "fulgur/core/options.h"
#include "fulgur/core/stage.h"
#include "fulgur/core/state.h"
#include "fulgur/core/tree.h"
#include "fulgur/metrics/log_options.h"
#include "fulgur/metrics/metrics.h"
#include "fulgur/metrics/throughput.h"

namespace fulgur {

class Context;
class Metric;
class Module;

namespace detail {
struct Run;
struct BatchInfo;
struct LogSite;
enum class Span : uint8_t;
Run& run_of(const Context& context);
}  // namespace detail

struct CheckpointOptions {
  FULGUR_OPTIONS;
  /// Files to remove once the new checkpoint is safely on disk.
  std::vector<std::filesystem::path> replaces{};
  bool weights_only = false;  ///< Enough to evaluate, but not to resume.
};

/// The checkpoint and the run that this run was restored from.
struct Origin {
  std::filesystem::path checkpoint{};
  std::filesystem::path run_dir{};  ///< The folder of the run that wrote it; empty if not found.
  bool continued = false;  ///< True if this run continues that run, false if it branches from it.
};

/// Gives hooks and loggers access to the run. It is valid only during the call.
class Context {
 public:
  /// For internal use. Without a span, log throws.
  Context(detail::Run& run, std::optional<detail::Span> span) : run_(run), span_(span) {}
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;

  /// The loop that is running: Stage::fit in training, Stage::validate in any validation.
  Stage stage() const;
  /// Whether this is part of `fit`, its validation included.
  bool fitting() const;
  bool sanity_checking() const;

  /// The number of completed epochs, so 0 during the first.
  int64_t current_epoch() const;
  /// The number of completed accumulation windows, regardless of the number of optimizers.
  int64_t global_step() const;
  /// The number of batches in the current loader's pass, available from its first batch. Unknown
  /// for most streams.
  std::optional<int64_t> num_batches() const;
  /// Whether training has fetched the epoch's last batch. A stream may not report this in advance.
  bool is_last_batch() const;
  std::optional<int64_t> max_epochs() const;
  std::optional<int64_t> max_steps() const;
  /// The estimated time until `fit` reaches its first limit or, without a limit, the epoch's end.
  std::optional<std::chrono::duration<double>> time_left() const;

  int rank() const;
  int world_size() const;
  torch::Device device() const;
  Module& module() const;
  size_t num_optimizers() const;
  torch::optim::Optimizer& optimizer(size_t index = 0) const;
  /// The run's folder, which is created on first use.
  std::filesystem::path run_dir() const;
  /// Set if the run was restored from a checkpoint.
  const std::optional<Origin>& restored_from() const;

  Metrics metrics() const;
  /// The subset of metrics() that was logged with `prog_bar`.
  Metrics progress_bar_metrics() const;
  Throughput throughput() const;

  /// Logs a scalar value.
  void log(std::string_view name, const torch::Tensor& value, LogOptions options = {});
  void log(std::string_view name, Number auto value, LogOptions options = {}) {
    log_number(name, static_cast<double>(value), options);
  }
  /// Logs a metric object. The run takes over its updates and, by default, logs one value per
  /// epoch.
  void log(std::string_view name, Metric& metric, LogOptions options = {});
  /// Sends text to the loggers immediately. Like log_image, it does nothing on ranks other than 0,
  /// in sanity validation and in the model checks.
  void log_text(std::string_view name, std::string_view text) const;
  /// Sends an image to the loggers: [H, W], [C, H, W], or [N, C, H, W] for a grid. Values are
  /// uint8, or floating point from 0 to 1.
  void log_image(std::string_view name, const torch::Tensor& image) const;

  /// All ranks must call this and the other collectives in the same order. Logged values are
  /// reduced automatically.
  torch::Tensor all_reduce(const torch::Tensor& value, Reduce reduce = Reduce::sum) const;
  /// Returns each rank's value, in rank order. The shapes may differ.
  std::vector<Tree> all_gather(const Tree& value) const;
  Tree broadcast(const Tree& value, int from = 0) const;
  State broadcast_state(const State& state, int from = 0) const;
  void barrier() const;

  /// Ends `fit` at the next safe point, once min_epochs and min_steps are reached.
  void request_stop();
  /// Saves at the next safe point; the file is written in the background.
  void request_checkpoint(std::filesystem::path path, CheckpointOptions options = {});
  /// Whether that checkpoint was requested and may not be on disk yet.
  bool is_checkpoint_pending(const std::filesystem::path& path) const;

 protected:
  detail::Run& run() const { return run_; }

 private:
  friend class BatchContext;
  friend detail::Run& detail::run_of(const Context& context);

  void log_number(std::string_view name, double value, const LogOptions& options);
  detail::LogSite log_site(std::string_view name) const;

  detail::Run& run_;
  std::optional<detail::Span> span_;
  int64_t log_loader_ = -1;
};

/// The context of a per-batch hook.
class BatchContext : public Context {
 public:
  BatchContext(detail::Run& run, const detail::BatchInfo& batch);

  const Batch& batch() const;
  int64_t batch_idx() const;
  /// The number of samples that the loader fetched for this batch.
  int64_t batch_size() const;
  size_t dataloader_idx() const;

 protected:
  const detail::BatchInfo& info() const { return batch_; }

 private:
  const detail::BatchInfo& batch_;
};

}  // namespace fulgur
