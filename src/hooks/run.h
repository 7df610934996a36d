#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <optional>
#include <set>
#include <stop_token>
#include <vector>

#include "checkpoint/background_writer.h"
#include "core/process_group.h"
#include "core/run_folder.h"
#include "fulgur/core/error.h"
#include "fulgur/core/precision.h"
#include "fulgur/hooks/logger.h"
#include "fulgur/hooks/module.h"
#include "metrics/metric_store.h"
#include "metrics/work_clock.h"
#include "optim/managed_optimizer.h"

namespace fulgur::detail {

using Seconds = std::chrono::duration<double>;

/// What the fit loop does next.
enum class Next { begin_epoch, train, validate, end_epoch };

/// With the global step, the whole position of a fit. Its counters are of completed work.
struct Cursor {
  Next next = Next::begin_epoch;
  int64_t epoch = 0;
  int64_t batches = 0;  ///< Within the epoch, as is `samples`, which counts for all ranks.
  int64_t samples = 0;
  bool out_of_batches = false;
  int64_t validated_at = -1;  ///< The global step of the latest validation.
};

struct RunLimits {
  std::optional<int64_t> max_epochs{};
  std::optional<int64_t> max_steps{};
  std::optional<Seconds> max_time{};
  int64_t min_epochs = 0;
  int64_t min_steps = 0;
};

/// The state of one call of fit, validate, test or predict; Context is the view that hooks get.
struct Run {
  Run(Module& trained, Stage entry_point, const std::filesystem::path& root);

  Module& module;
  const Stage entry;
  Stage stage;
  bool sanity_checking = false;
  bool verifying = false;
  bool validates = false;  ///< Whether this fit has any validation.

  std::vector<Hooks*> hooks;  ///< The module, then the callbacks.
  std::vector<Logger*> loggers;
  std::vector<ManagedOptimizer> optimizers;
  torch::Device device = at::kCPU;
  Precision precision = Precision::float32;
  bool defers_reads = false;
  ProcessGroup* group = &ProcessGroup::alone();
  uint64_t seed = 0;
  RunFolder folder;
  Stateful* data = nullptr;  ///< The DataModule.

  std::optional<Origin> origin;
  bool keeps_predictions = true;
  bool writes_files = true;
  BackgroundWriter writer;
  bool wrapped_up = false;  ///< Whether hooks have seen the end of an epoch that is not over.
  bool warned_of_opaque_state = false;
  std::set<Stage> streams_compared;

  RunLimits limits;
  Cursor cursor;
  std::atomic<int64_t> global_step = 0;  ///< Other threads read it.
  std::optional<int64_t> num_batches;    ///< Of the current pass.
  bool stop_requested = false;
  std::stop_token stop_token;

  MetricStore metrics;
  /// Where hooks log and read: `metrics`, or a scratch store for work that must leave no trace.
  MetricStore* visible_metrics = &metrics;
  WorkClock clock;
  /// When and where training began in this call.
  std::chrono::steady_clock::time_point started = std::chrono::steady_clock::now();
  int64_t first_step = 0;
  Seconds time_before{};  ///< What earlier calls used of max_time.

  Seconds time_used() const { return time_before + (std::chrono::steady_clock::now() - started); }
  MetricStore& settled_metrics() const {
    visible_metrics->settle();
    return *visible_metrics;
  }
  ManagedOptimizer& optimizer(size_t index);
  /// The batch on the run's device and in its precision.
  Batch placed(const Batch& batch) const;
};

struct BatchInfo {
  const Batch& batch;
  int64_t index = 0;
  int64_t size = 0;
  size_t loader_idx = 0;
  bool several_loaders = false;
};

/// Carries out a step's requests under manual optimization.
class ManualDriver {
 public:
  virtual ~ManualDriver() = default;
  virtual void backward(const BatchInfo& batch, const torch::Tensor& loss,
                        const BackwardOptions& options, double weight) = 0;
  virtual void optimizer_step(size_t index, const ManagedOptimizer::Closure& closure,
                              double weight) = 0;
};

/// What a Step reads from the loop and leaves for it.
struct StepState {
  size_t optimizer_idx = 0;
  ManualDriver* manual = nullptr;
  std::optional<double> loss_weight{};
};

/// Thrown by a Module's default steps, so that the model checks can tell that there is none.
class MissingStep : public Error {
 public:
  using Error::Error;
};

}  // namespace fulgur::detail
