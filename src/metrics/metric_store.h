#pragma once

#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "fulgur/core/stage.h"
#include "fulgur/core/state.h"
#include "fulgur/metrics/log_options.h"
#include "fulgur/metrics/metrics.h"
#include "metrics/reduction.h"

namespace fulgur::detail {

/// How long the thing lasts that a value was logged about.
enum class Span : uint8_t { batch, epoch, run };

/// Where a value is logged from.
struct LogSite {
  Stage stage = Stage::fit;
  Span span = Span::run;
  int64_t loader = -1;  ///< The loader's index, if there are several.

  bool operator==(const LogSite&) const = default;
};

/// Every logged value of a run. The bar, loggers and monitors are views of it. One thread writes;
/// any may call all().
class MetricStore {
 public:
  void log(std::string_view name, double value, const LogOptions& options, LogSite site);
  /// Adds the batch values logged since the last call to their epochs. It comes after the step,
  /// which may set its weight after it has logged.
  void weigh(double weight);

  /// Empties the stage's running sums.
  void begin_epoch(Stage stage);
  /// Publishes the stage's epoch values, and withdraws those that this epoch did not log.
  void end_epoch(Stage stage);

  /// The running sums, which rewind() puts back when a window is dropped.
  std::vector<Reduction> sums() const;
  void rewind(const std::vector<Reduction>& sums);

  Metrics all() const;
  Metrics on_bar() const;
  /// The values published since mark_seen().
  Metrics fresh() const;
  void mark_seen();
  /// The stage's step or epoch values that loggers have not had yet.
  Metrics take_row(Stage stage, bool step_values);

  State save() const;
  /// Replaces all values and sums.
  void load(const State& state);

 private:
  /// A published name.
  struct Slot {
    std::optional<double> value;
    Stage stage = Stage::fit;
    bool from_step = false;
    bool on_bar = false;
    bool fresh = false;
    bool awaits_loggers = false;
  };

  /// One name as logged from one site.
  struct Series {
    std::string name;
    LogSite site;
    bool on_step = false;
    bool on_epoch = false;
    Reduce reduce = Reduce::mean;
    bool prog_bar = false;
    bool logger = true;
    Reduction sum{};
    Slot* step_slot = nullptr;
    Slot* epoch_slot = nullptr;
    Slot* plain_slot = nullptr;  ///< `name` beside `name_step` and `name_epoch`.
  };

  struct Unweighed {
    Series* series;
    double value;
  };

  Series& find_series(const Series& wanted, std::string_view name);
  Series& add_series(Series series);
  static void publish(const Series& series, double value, bool from_step);
  template <class Predicate>
  Metrics select(Predicate wanted) const;

  mutable std::mutex mutex_;
  std::map<std::string, Slot, std::less<>> slots_;
  std::deque<Series> series_;
  std::multimap<std::string_view, Series*> by_name_;
  std::vector<Unweighed> unweighed_;
};

}  // namespace fulgur::detail
