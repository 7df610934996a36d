// Whole batches from anywhere in an epoch, made without opening a pass.
#pragma once

#include <vector>

#include "data/source.h"

namespace fulgur::detail {

/// Whether it mixes several loaders, at any depth, so that one batch does not stand for all.
bool mixes_loaders(const Source& source);

/// Batches from `place` in the epoch, which goes from 0 to 1: as many as it takes to have one of
/// every mixed loader. A zipped batch has the size of its first part. There must be no stream.
std::vector<SizedBatch> batches_at(const Source& source, const PassPlan& plan, double place);

}  // namespace fulgur::detail
