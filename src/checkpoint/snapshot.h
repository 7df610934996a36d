#pragma once

#include <cstddef>

#include "fulgur/core/state.h"

namespace fulgur::detail {

/// Copies a State's tensors into one block of host memory. The block is kept for the next copy,
/// since touching fresh pages takes longer than copying into them.
class SnapshotMemory {
 public:
  SnapshotMemory() = default;
  SnapshotMemory(const SnapshotMemory&) = delete;
  SnapshotMemory& operator=(const SnapshotMemory&) = delete;
  ~SnapshotMemory() { release(); }

  /// The copy is valid until the next call.
  State copy(const State& state);
  void release();

 private:
  void reserve(size_t bytes);

  void* block_ = nullptr;
  size_t capacity_ = 0;
};

}  // namespace fulgur::detail
