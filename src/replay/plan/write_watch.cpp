#include "replay/plan/write_watch.h"

namespace fulgur::detail::replay {

#if __has_include(<c10/core/StorageMaterializer.h>)

const bool WriteWatch::is_supported = true;

void WriteWatch::start() {
  c10::StorageImpl& storage = *storage_._unsafe_get_target();
  if (storage.has_materializer()) return;
  // LibTorch removes the hook when it has called it, which is all that is needed.
  storage.set_materializer([](c10::StorageImpl* /*storage*/) {});
  running_ = true;
}

bool WriteWatch::is_intact() const {
  return running_ && storage_._unsafe_get_target()->has_materializer();
}

bool WriteWatch::stop() {
  const bool intact = is_intact();
  if (intact) storage_._unsafe_get_target()->clear_materializer();
  running_ = false;
  return intact;
}

#else

const bool WriteWatch::is_supported = false;

void WriteWatch::start() {}

bool WriteWatch::is_intact() const { return running_; }

bool WriteWatch::stop() { return running_; }

#endif

}  // namespace fulgur::detail::replay
