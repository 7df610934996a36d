#pragma once

#include <optional>
#include <vector>

#include "fulgur/core/options.h"
#include "fulgur/hooks/hooks.h"
#include "fulgur/optim/schedule.h"

namespace fulgur {

struct WeightAveragingOptions {
  FULGUR_OPTIONS;
  std::optional<double>
      decay{};          ///< Set for an exponential average (EMA); unset, it is even (SWA).
  int64_t every_n = 1;  ///< Intervals from one update to the next.
  Interval interval = Interval::step;
  int64_t start = 0;  ///< Intervals to let pass first.
};

/// Averages parameters and buffers during `fit`. Validation runs on the average, the module holds
/// it when `fit` ends, and so it does when it is evaluated from a checkpoint.
class WeightAveraging final : public Callback {
 public:
  explicit WeightAveraging(WeightAveragingOptions options = {});

  void setup(Context& context) override;
  void on_train_start(Context& context) override;
  void on_metrics(MetricsReady& ready) override;
  void on_train_epoch_end(EpochEnd& end) override;
  void on_train_end(Context& context) override;
  void on_validation_start(Context& context) override;
  void on_validation_end(Context& context) override;
  void on_test_start(Context& context) override;
  void on_predict_start(Context& context) override;
  void on_exception(Failure& failure) override;
  void save_state(State& state) const override;
  void load_state(const State& state) override;

 private:
  void update_if_due(Context& context, int64_t intervals_done);
  void put_average_in(Context& context);
  void put_training_weights_back();

  WeightAveragingOptions options_;
  State average_;
  int64_t updates_ = 0;
  int64_t step_seen_ = 0;
  /// While validation runs: each weight, and the values that training left in it.
  std::vector<std::pair<torch::Tensor, torch::Tensor>> set_aside_;
};

}  // namespace fulgur
