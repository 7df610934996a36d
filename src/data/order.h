// The order of an epoch's samples and batches, and each rank's share of it.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "core/random.h"
#include "data/source.h"

namespace fulgur::detail {

/// No sample has this key, so the order is unrelated to every sample's own draws.
constexpr uint64_t order_key = ~uint64_t{0};

/// Fisher-Yates, with the same result under every standard library.
template <class T>
void shuffle_in_place(std::vector<T>& items, PortableRandom& random) {
  for (size_t left = items.size(); left > 1; --left)
    std::swap(items[left - 1], items[random.below(left)]);
}

int64_t sharing_ranks(const DataLoaderOptions& options, const PassPlan& plan);

/// Deals whole batches out to the ranks in turn. The plan's `samples_done` then counts batches.
class BatchShare {
 public:
  /// `total` is the number of batches in the pass of one process.
  BatchShare(int64_t total, const DataLoaderOptions& options, const PassPlan& plan);

  /// The length of the pass, which is the same on all ranks. The last round may leave some out.
  int64_t rounds() const { return rounds_; }
  /// The batches that this rank has yet to yield.
  int64_t size() const { return size_; }
  /// The number of the n-th of those, in the pass of one process.
  int64_t operator[](int64_t n) const {
    return listed_.empty() ? first_ + (n * step_) : listed_[n];
  }

 private:
  std::vector<int64_t> listed_;
  int64_t first_ = 0;
  int64_t step_ = 1;
  int64_t rounds_ = 0;
  int64_t size_ = 0;
};

}  // namespace fulgur::detail
