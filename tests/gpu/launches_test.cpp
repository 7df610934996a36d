// What only the pretend GPU can show.
#include "gpu/counted_step.h"

namespace {

using namespace fulgur;
using namespace support;
using pretend_gpu::Calls;
using torch::Tensor;

TEST(PretendGpu, KeepsItsMemoryFromTheHostAndChecksDevices) {
  const Tensor ones = torch::ones(3, torch::kCUDA);
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_DEATH(fmt::print("{}", *ones.const_data_ptr<float>()), "");
  EXPECT_THROW(ones + torch::ones(3), c10::Error);
  EXPECT_THROW(ones + ones.to(torch::Device("cuda:1")), c10::Error);
  EXPECT_THROW(torch::zeros({}).add_(ones.sum()), c10::Error);
  pretend_gpu::take_counts();
  ones.clone().index_put_({ones > 0}, ones);
  EXPECT_EQ(pretend_gpu::take_counts().waits.size(), 1);
  EXPECT_EQ((ones + 1).sum().item<float>(), 6);
  EXPECT_EQ(pretend_gpu::take_counts().waits, (Calls{{"aten::_local_scalar_dense", 1}}));
}

TEST(PretendGpu, TreatsListsAndNarrowTypesAsCudaDoes) {
  const Tensor wide = torch::ones(3, torch::kCUDA);
  const Tensor narrow = wide.to(torch::kHalf);
  EXPECT_EQ((narrow / (wide[0] * 65536))[0].item<double>(), 0);
  EXPECT_THROW(torch::_foreach_copy_({wide, narrow}, {wide, wide}), c10::Error);
  pretend_gpu::take_counts();
  torch::_foreach_neg({wide, wide});
  torch::_foreach_abs({wide, narrow});
  EXPECT_EQ(pretend_gpu::take_counts().launches,
            (Calls{{"aten::_foreach_abs", 2}, {"aten::_foreach_neg", 1}}));
}

TEST(AStepOnAGpu, LaunchesNoMoreForMoreParametersAndBuffers) {
  for (int i = 0; const CountedStep& kind : ordinary_steps()) {
    const Calls few = count_step(kind, 3).launches;
    EXPECT_EQ(few.at("aten::_fused_adam_"), kind.mixes_types ? 3 : 1);
    EXPECT_EQ(growth(few, count_step(kind, 100).launches), Calls()) << "kind " << i++;
  }
}

TEST(AStepOnAGpu, IsWaitedForByTheProfiler) {
  // On entering and on leaving the data, step and optimizer phases, at least.
  EXPECT_GE(count_step({.options = {.profiler = true}}, 2).waits["stream"], 6);
}

}  // namespace
