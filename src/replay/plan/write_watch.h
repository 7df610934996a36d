#pragma once

#include <c10/core/Storage.h>

namespace fulgur::detail::replay {

/// Notices when anything asks a storage for a pointer that it may write through. It uses the hook
/// that LibTorch has for copy-on-write, and does not keep the storage's memory.
class WriteWatch {
 public:
  /// Older versions of LibTorch have no such hook.
  static const bool is_supported;

  explicit WriteWatch(const c10::Storage& storage) : storage_(storage.getWeakStorageImpl()) {}

  /// Null once it has been freed.
  c10::Storage storage() const { return storage_.lock(); }

  void start();
  /// Whether it is running, and nothing has asked since it started.
  bool is_intact() const;
  /// Whether it was intact.
  bool stop();

 private:
  c10::weak_intrusive_ptr<c10::StorageImpl> storage_;
  bool running_ = false;
};

}  // namespace fulgur::detail::replay
