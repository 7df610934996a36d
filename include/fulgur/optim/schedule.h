#pragma once

#include <cstdint>

#include "fulgur/core/options.h"
#include "fulgur/core/state.h"

namespace fulgur {

enum class Interval { epoch, step };

/// Where a schedule is asked for a learning rate.
struct SchedulePoint {
  FULGUR_OPTIONS;
  double base_lr = 0;  ///< The rate that the parameter group was made with.
  int64_t count = 0;   ///< Completed epochs or steps, by the schedule's interval.
  size_t group = 0;    ///< The index of the parameter group.
};

/// The learning rate as a function of time. A schedule owns its optimizer's rate.
class Schedule : public Stateful {
 public:
  virtual Interval interval() const = 0;
  virtual double learning_rate(const SchedulePoint& point) const = 0;
};

}  // namespace fulgur
