#pragma once

#include "kernels/producer.h"

namespace fulgur::detail::kernels {

/// One kernel that hands each sample to the consumer as soon as the source has made all its parts.
/// The consumer's first argument is the dense matrix of `shape`, and the source has that many
/// pointers. Null if it gains nothing.
KernelPtr make_sample_pipeline(std::shared_ptr<const TileSource> source,
                               const Producer::Shape& shape, int pointers,
                               std::shared_ptr<const SampleConsumer> consumer);

}  // namespace fulgur::detail::kernels
