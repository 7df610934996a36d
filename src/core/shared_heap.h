// The process's one PageHeap, for any thread. It lasts for as long as a run or a tensor needs it.
#pragma once

#include <cstddef>

namespace fulgur::detail::shared_heap {

/// Each run calls these. Without a run, memory goes back to the system as soon as it is free.
void attach();
void detach();

/// Null if there is no room. `growth` is how many more bytes that took from the system.
void* take(size_t bytes, size_t& growth);
void give_back(void* data);

/// Returns all idle memory to the system, if there is more than this.
void release_idle_beyond(size_t bytes);

}  // namespace fulgur::detail::shared_heap
