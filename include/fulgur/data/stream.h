#pragma once

#include <cstdint>

#include "fulgur/core/ranked.h"
#include "fulgur/core/state.h"
#include "fulgur/core/tree.h"
#include "fulgur/data/sample.h"

namespace fulgur {

/// A batch and the number of samples in it.
struct SizedBatch {
  Batch batch{};
  int64_t size = 0;
  bool last = false;  ///< Ends the epoch after this batch, where a stream knows that already.
};

/// Data of unknown length, such as a simulator or a replay buffer. Override next or next_batch.
/// It is read on the training thread and never ahead, unless its loader has a worker.
/// On several ranks each reads its own, with a Sample of its own; share files out by rank().
class Stream : public Stateful, public Ranked {
 public:
  /// Called before each pass. A finite stream rewinds here; an endless one simply goes on.
  virtual void begin_epoch(int64_t epoch);
  /// The next sample, or nothing when the epoch is over.
  virtual Tree next(Sample& sample);
  /// The next batch, of any size, or an empty one when the epoch is over; by default, up to
  /// `batch_size` samples from next. A loader with a collate function calls next instead.
  virtual SizedBatch next_batch(int64_t batch_size, Sample& sample);
};

}  // namespace fulgur
