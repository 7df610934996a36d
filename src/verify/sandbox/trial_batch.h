#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "fulgur/data/stream.h"

namespace fulgur::detail {

/// The batch that the checks work on.
struct TrialBatch {
  Batch batch;
  int64_t size = 0;  ///< Its samples; 0 if nobody has said.
  /// Collates the epoch's samples at these positions anew; the batch has the first `size` of them.
  std::function<Batch(std::span<const int64_t>)> collate{};
  int64_t epoch_size = 0;  ///< The positions that `collate` knows.
  std::optional<int64_t> num_batches{};
  /// Where `collate` knows only the first batch: others, from a place in the epoch between 0 and 1.
  std::function<std::vector<SizedBatch>(double)> batches_at{};
  bool misses_loaders = false;  ///< Other loaders are mixed in, whose batches cannot be had.
};

/// The path of each of the tree's tensors, such as "0" or "graph.edges", after `root`.
std::vector<std::string> leaf_paths(const Tree& tree, const std::string& root = "");

/// One of the batch's tensors as the subject of a finding: "batch.x".
std::string leaf_subject(const Batch& batch, size_t index);

/// One of the batch's tensors, for messages: `the batch's "x" (Float[8, 3])`.
std::string leaf_name(const Batch& batch, size_t index);

}  // namespace fulgur::detail
