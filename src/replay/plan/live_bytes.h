#pragma once

#include <c10/core/Storage.h>

#include <vector>

namespace fulgur::detail::replay {

/// Adds up the sizes of the storages that have not been freed yet, without keeping them.
class LiveBytes {
 public:
  void add(const c10::Storage& storage) {
    entries_.push_back(
        {.storage = storage.getWeakStorageImpl(), .bytes = static_cast<int64_t>(storage.nbytes())});
    added_ += entries_.back().bytes;
  }

  /// A long step would spend its time counting, so a freed storage is only sure to be noticed once
  /// the total has grown by a 64th.
  int64_t total() {
    if (64 * added_ >= counted_) {
      std::erase_if(entries_, [](const Entry& entry) { return entry.storage.expired(); });
      counted_ = added_ = 0;
      for (const Entry& entry : entries_) counted_ += entry.bytes;
    }
    return counted_ + added_;
  }

 private:
  struct Entry {
    c10::weak_intrusive_ptr<c10::StorageImpl> storage;
    int64_t bytes;
  };

  std::vector<Entry> entries_;
  int64_t counted_ = 0;
  int64_t added_ = 0;
};

}  // namespace fulgur::detail::replay
