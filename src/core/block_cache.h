#pragma once

namespace fulgur::detail {

/// While it lives, CPU tensors that this thread frees are kept for its next ones of that
/// size. Otherwise malloc gives large ones back to the system, and each step pays for fresh pages.
///
/// Other threads allocate as ever. It stands aside if the application has an allocator of its own.
class BlockCache {
 public:
  BlockCache();
  BlockCache(const BlockCache&) = delete;
  BlockCache& operator=(const BlockCache&) = delete;
  ~BlockCache();

 private:
  bool active_ = false;
};

}  // namespace fulgur::detail
