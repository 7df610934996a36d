// What a step on several ranks asks of the device.
#include "gpu/counted_step.h"
#include "ranks/ranks.h"

namespace {

using namespace support;
using pretend_gpu::Calls;

TEST(AStepOnRanks, NeitherWaitsNorLaunchesMoreForMoreParameters) {
  for (int i = 0; CountedStep kind : ordinary_steps()) {
    SCOPED_TRACE(fmt::format("kind {}", i++));
    kind.options = on_ranks(kind.options);
    kind.spans_buckets = kind.options.precision == fulgur::Precision::float16_mixed;
    pretend_gpu::Counts few = count_step(kind, 6);
    EXPECT_EQ(growth(few.launches, count_step(kind, 60).launches), Calls());
    // Without NCCL each collective takes its tensor to the host and back. A read goes one way.
    const int64_t collectives = few.waits["copy to the device"];
    EXPECT_EQ(few.waits,
              (Calls{{"copy to the device", collectives}, {"copy to the host", collectives}}));
  }
}

}  // namespace
