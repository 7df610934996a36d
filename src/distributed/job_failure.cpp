#include "distributed/job_failure.h"

#include <cstdio>
#include <cstdlib>
#include <thread>

#include "core/fail.h"

namespace fulgur::detail {

namespace {

/// Time for on_exception hooks, and for a checkpoint that is being written.
constexpr std::chrono::seconds grace(3);

}  // namespace

JobFailure& JobFailure::get() {
  // Never destroyed, as threads use it until the process is gone.
  static auto* const failure = new JobFailure;
  return *failure;
}

void JobFailure::declare(const std::string& reason) {
  {
    const std::scoped_lock lock(mutex_);
    if (!reason_.empty() || deaths_expected_) return;
    reason_ = reason;
  }
  std::thread([this] {
    std::this_thread::sleep_for(grace);
    if (forces_exit_status()) std::_Exit(EXIT_FAILURE);
  }).detach();
  warn("the job is ending: {}", reason);
  changed_.notify_all();
}

void JobFailure::declare_own(const std::string& reason) {
  change([&] {
    own_ = true;
    if (reason_.empty()) reason_ = reason;
  });
  warn("the job is ending: {}", reason);
}

void JobFailure::expect_deaths(bool expected) {
  change([&] { deaths_expected_ = expected; });
}

bool JobFailure::deaths_expected() {
  const std::scoped_lock lock(mutex_);
  return deaths_expected_;
}

std::string JobFailure::reason() {
  const std::scoped_lock lock(mutex_);
  return reason_;
}

bool JobFailure::forces_exit_status() {
  const std::scoped_lock lock(mutex_);
  return !reason_.empty() && !own_;
}

bool JobFailure::wait_for(std::chrono::duration<double> timeout,
                          const std::function<bool()>& done) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, timeout, [&] { return done() || !reason_.empty(); });
  return done();
}

void JobFailure::change(const std::function<void()>& action) {
  const std::scoped_lock lock(mutex_);
  action();
  changed_.notify_all();
}

}  // namespace fulgur::detail
