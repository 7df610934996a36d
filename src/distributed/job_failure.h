#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <string>

namespace fulgur::detail {

/// Whether the job has failed. A process can be in one job only, so there is one of these.
class JobFailure {
 public:
  static JobFailure& get();

  /// Another rank has failed: says so, wakes those who wait, and soon ends the process, whatever
  /// its threads are doing, unless it has thrown on its own by then.
  void declare(const std::string& reason);
  /// This rank has thrown. The exception is the application's to deal with.
  void declare_own(const std::string& reason);
  /// From now on, the other ranks may end without that being a failure.
  void expect_deaths(bool expected);
  bool deaths_expected();

  /// The first failure, or an empty text.
  std::string reason();
  /// Whether the exit status must say that the job failed, whatever main returns.
  bool forces_exit_status();

  /// Waits until `done`, a failure or the time-out. `change` is how other threads make it so.
  bool wait_for(std::chrono::duration<double> timeout, const std::function<bool()>& done);
  void change(const std::function<void()>& action);

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::string reason_;
  bool own_ = false;
  bool deaths_expected_ = false;
};

}  // namespace fulgur::detail
