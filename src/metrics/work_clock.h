#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "fulgur/core/tree.h"
#include "fulgur/metrics/throughput.h"
#include "metrics/profile.h"

namespace fulgur::detail {

/// Counts work and books every moment to one phase. It stands still while no phase is on.
class WorkClock {
 public:
  /// Books the time in a scope to a phase, or to none, and then returns to the one before.
  class Scope {
   public:
    Scope(WorkClock& clock, std::optional<Phase> phase)
        : clock_(clock), before_(clock.switch_to(phase)) {}
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() { clock_.switch_to(before_); }

   private:
    WorkClock& clock_;
    std::optional<Phase> before_;
  };

  void count(std::string_view unit, int64_t amount);
  /// For a tensor on a GPU, which is not read until the clock is.
  void count_later(std::string_view unit, const torch::Tensor& amount);
  /// Adds a batch and brings reading() up to date.
  void finish_batch(int64_t samples);
  /// Changes only in finish_batch, so that every hook and the progress bar see the same numbers.
  const Throughput& reading() const;
  /// Never waits for a GPU, and so may lack units that were counted there.
  const Throughput& reading_on_host() const { return reading_; }
  int64_t batches() const { return reading_.batches(); }

  void start_profile(torch::Device device) { profile_ = std::make_unique<Profile>(device); }
  /// Null unless the run is profiled.
  Profile* profile() const { return profile_.get(); }

 private:
  std::optional<Phase> switch_to(std::optional<Phase> phase);

  using Unread = std::map<std::string, torch::Tensor, std::less<>>;
  static void add(Throughput& to, std::string_view unit, int64_t amount);

  mutable Throughput running_;
  mutable Throughput reading_;
  Unread unread_in_batch_;
  mutable Unread unread_;
  std::optional<Phase> phase_;
  std::unique_ptr<Profile> profile_;
  std::chrono::steady_clock::time_point since_;
};

}  // namespace fulgur::detail
