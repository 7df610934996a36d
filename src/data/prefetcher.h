#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <exception>
#include <functional>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "fulgur/data/stream.h"

namespace fulgur::detail {

/// Makes batches 0, 1, 2, ... on worker threads, at most `capacity` ahead, and yields them in
/// order.
class Prefetcher {
 public:
  /// Returns nothing for every number past the last batch.
  using Fetch = std::function<std::optional<SizedBatch>(int64_t number)>;

  Prefetcher(Fetch fetch, int num_workers, int64_t capacity);
  Prefetcher(const Prefetcher&) = delete;
  Prefetcher& operator=(const Prefetcher&) = delete;
  ~Prefetcher();

  /// The next batch, or the exception that its fetch threw.
  std::optional<SizedBatch> next();
  /// Calls `look` with the batches made and not yet taken, while no fetch is running.
  void pause(const std::function<void(const std::vector<SizedBatch>&)>& look);

 private:
  struct Slot {
    bool ready = false;
    std::optional<SizedBatch> batch;
    std::exception_ptr error;
  };

  void work();
  void stop();

  Fetch fetch_;
  int64_t capacity_;
  std::mutex mutex_;
  std::condition_variable has_room_;
  std::condition_variable has_batch_;
  std::deque<Slot> slots_;
  int64_t started_ = 0;
  bool stopping_ = false;
  bool paused_ = false;
  std::vector<std::jthread> workers_;
};

}  // namespace fulgur::detail
