#pragma once

#include "fulgur/optim/schedule.h"

namespace fulgur {

struct StepLROptions {
  FULGUR_OPTIONS;
  double gamma = 0.1;
  Interval interval = Interval::epoch;
  int64_t step_size = 1;
};

/// Multiplies the learning rate by `gamma` after every `step_size` intervals.
class StepLR final : public Schedule {
 public:
  explicit StepLR(StepLROptions options);
  Interval interval() const override;
  double learning_rate(const SchedulePoint& point) const override;

 private:
  StepLROptions options_;
};

}  // namespace fulgur
