#pragma once

#include <torch/optim/optimizer.h>

#include <concepts>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <utility>

#include "fulgur/optim/schedule.h"

namespace fulgur {

namespace detail {

class ManagedOptimizer;

/// At most one of the two is set.
struct Clipping {
  std::optional<double> max_norm{};
  std::optional<double> max_value{};
};

}  // namespace detail

/// What configure_optimizers fills in. Any torch::optim::Optimizer works.
class Optimizers {
 public:
  /// One optimizer's settings.
  class Entry {
   public:
    /// Hands the optimizer's learning rate over to a Schedule.
    template <std::derived_from<Schedule> S>
    Entry& schedule(S schedule) {
      return this->schedule(std::make_shared<S>(std::move(schedule)));
    }
    Entry& schedule(std::shared_ptr<Schedule> schedule);
    /// Overrides the Trainer's clipping, for this optimizer.
    Entry& clip_grad_norm(double max_norm);
    Entry& clip_grad_value(double max_value);

   private:
    friend class Optimizers;
    friend class detail::ManagedOptimizer;

    std::shared_ptr<torch::optim::Optimizer> optimizer_;
    std::shared_ptr<Schedule> schedule_;
    std::optional<detail::Clipping> clipping_;
  };

  /// `optimizers.add<torch::optim::Adam>(parameters(), 1e-3)`
  template <std::derived_from<torch::optim::Optimizer> O, class... Args>
  Entry& add(Args&&... args) {
    return add(std::make_shared<O>(std::forward<Args>(args)...));
  }
  Entry& add(std::shared_ptr<torch::optim::Optimizer> optimizer);

  /// The steps that the run will take if nothing stops it early; throws where that is unknown.
  int64_t estimated_stepping_batches() const;

 private:
  friend class detail::ManagedOptimizer;

  explicit Optimizers(std::function<int64_t()> estimate_steps);

  std::deque<Entry> entries_;
  std::function<int64_t()> estimate_steps_;
};

}  // namespace fulgur
