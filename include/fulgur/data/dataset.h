#pragma once

#include <cstdint>
#include <span>

#include "fulgur/core/tree.h"
#include "fulgur/data/sample.h"

namespace fulgur {

/// The samples that make up one batch.
class BatchRequest final {
 public:
  /// Loaders make these; make your own to call a dataset directly. The spans must outlive it.
  /// A sample's randomness follows its entry in `keys`, which default to the indices.
  explicit BatchRequest(std::span<const int64_t> indices, uint64_t seed = 0, int64_t epoch = 0,
                        std::span<const int64_t> keys = {});

  std::span<const int64_t> indices() const { return indices_; }
  /// What Dataset::get would be given for `indices()[position]`.
  Sample sample(size_t position) const;

 private:
  friend class Subset;

  std::span<const int64_t> indices_;
  std::span<const int64_t> keys_;
  uint64_t seed_;
  int64_t epoch_;
};

/// Random-access samples; workers call get concurrently. The size is read afresh for each epoch.
class Dataset {
 public:
  virtual ~Dataset();
  virtual int64_t size() const = 0;
  virtual Tree get(int64_t index, Sample& sample) const = 0;
  /// Fetches a whole batch; by default, get and default_collate. A loader with a collate function
  /// of its own calls get instead.
  virtual Batch get_batch(const BatchRequest& request) const;
};

}  // namespace fulgur
