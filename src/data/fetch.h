#pragma once

#include "fulgur/data/collate.h"
#include "fulgur/data/dataset.h"
#include "fulgur/data/stream.h"

namespace fulgur::detail {

/// Builds a batch from single samples.
Batch get_and_collate(const Dataset& dataset, const BatchRequest& request, const Collate& collate);
SizedBatch read_and_collate(Stream& stream, int64_t batch_size, const Sample& sample,
                            const Collate& collate);

}  // namespace fulgur::detail
