#pragma once

#include "checkpoint/export.h"
#include "core/files.h"

namespace fulgur::detail {

/// Writes what torch.save would for a dictionary of tensors, using only what torch.load allows
/// with weights_only=True. Tied weights share one storage.
void write_torch_file(FileReplacement& file, const NamedWeights& weights);

}  // namespace fulgur::detail
