#pragma once

#include <torch/csrc/distributed/c10d/Store.hpp>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <string>
#include <vector>

namespace fulgur::detail {

/// Finds out which rank has failed, through heartbeats in the store: Gloo's errors name only an
/// address, and a rank that is cut off raises none. Once started, it must never be destroyed.
class Watchdog {
 public:
  using Clock = std::chrono::steady_clock;

  /// The store must be a connection of its own, since calls on it may block for good.
  Watchdog(c10::intrusive_ptr<c10d::Store> store, int rank, int size);

  /// Between runs it rests, as any rank may then exit.
  void start(std::chrono::duration<double> timeout);
  void stop();
  /// Returns the new one's number.
  int64_t count_collective() { return ++collectives_; }
  /// Those that had not begun this collective when they were last heard of.
  std::vector<int> ranks_before(int64_t collective);

  /// Tells the other ranks, as far as that can be done in a moment.
  void publish(const std::string& reason);
  /// After a collective has failed or timed out: declares, and returns, who is to blame.
  std::string blame(const std::string& symptom);

 private:
  struct Peer {
    std::string heartbeat{};
    int64_t collectives = 0;
    Clock::time_point heard{};
  };

  [[noreturn]] void talk();
  void exchange(const std::string& news);
  [[noreturn]] void judge();
  /// Which rank has not been heard of for that long, as a reason; empty if there is none.
  std::string find_silence(std::chrono::duration<double> limit);

  c10::intrusive_ptr<c10d::Store> store_;
  int rank_;
  std::vector<std::string> keys_;
  std::atomic<int64_t> collectives_ = 0;
  int64_t beats_ = 0;

  std::mutex mutex_;
  std::once_flag threads_started_;
  std::condition_variable changed_;
  bool watching_ = false;
  bool talking_ = false;
  bool store_lost_ = false;
  std::string news_;
  std::chrono::duration<double> timeout_{};
  std::vector<Peer> peers_;
  Clock::time_point store_heard_;
};

}  // namespace fulgur::detail
