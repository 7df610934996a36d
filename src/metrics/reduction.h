#pragma once

#include <cmath>

#include "fulgur/metrics/log_options.h"

namespace fulgur::detail {

/// The mean, sum, minimum or maximum of the values so far.
struct Reduction {
  double total = 0;
  double lost = 0;  ///< What rounding took from the total (Neumaier's summation).
  double weight = 0;

  bool empty() const { return weight == 0; }

  void add(Reduce reduce, double value, double value_weight) {
    if (reduce == Reduce::mean) {
      // A mean over nothing is often NaN, and must not spoil the others.
      if (value_weight == 0) return;
      sum(value * value_weight);
      weight += value_weight;
      return;
    }
    if (reduce == Reduce::sum) {
      sum(value);
    } else if (empty() || std::isnan(value) ||
               (reduce == Reduce::min ? value < total : value > total)) {
      total = value;
    }
    weight += 1;
  }

  void merge(Reduce reduce, const Reduction& other) {
    if (other.empty()) return;
    if (reduce == Reduce::min || reduce == Reduce::max) {
      add(reduce, other.total, 1);
      return;
    }
    sum(other.total);
    lost += other.lost;
    weight += other.weight;
  }

  double result(Reduce reduce) const {
    return reduce == Reduce::mean ? (total + lost) / weight : total + lost;
  }

 private:
  void sum(double value) {
    const double next = total + value;
    if (std::isfinite(next)) {
      lost += std::abs(total) >= std::abs(value) ? (total - next) + value : (value - next) + total;
    }
    total = next;
  }
};

}  // namespace fulgur::detail
