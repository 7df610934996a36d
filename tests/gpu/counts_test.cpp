// What a step asks of the device, as the pretend GPU counts it.
#include "pretend_gpu/counts.h"

#include "support/checked.h"
#include "support/models.h"

namespace {

using namespace fulgur;
using namespace support;
using pretend_gpu::Calls;
using pretend_gpu::Counts;
using testing::IsEmpty;
using torch::Tensor;

TEST(PretendGpu, KeepsItsMemoryFromTheHostAndChecksDevices) {
  const Tensor ones = torch::ones(3, torch::kCUDA);
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_DEATH(fmt::print("{}", *ones.const_data_ptr<float>()), "");
  EXPECT_THROW(ones + torch::ones(3), c10::Error);
  EXPECT_THROW(ones + ones.to(torch::Device("cuda:1")), c10::Error);
  pretend_gpu::take_counts();
  EXPECT_EQ((ones + 1).sum().item<float>(), 6);
  EXPECT_EQ(pretend_gpu::take_counts().waits, (Calls{{"aten::_local_scalar_dense", 1}}));
}

/// The sixth step of a run, less the work of its forward and backward passes.
Counts count_step(Model& model, TrainerOptions options) {
  Counts counts;
  const auto keep = [&](bool with_launches) {
    const Counts taken = pretend_gpu::take_counts();
    for (const auto& [name, count] : taken.waits) counts.waits[name] += count;
    for (const auto& [name, count] : with_launches ? taken.launches : Calls())
      counts.launches[name] += count;
  };
  struct Passes final : Callback {
    void on_before_backward(Backward& /*event*/) override { end(); }
    void on_after_backward(Backward& /*event*/) override { end(); }
    std::function<void()> end;
  };
  options.max_steps = 7;
  Trainer trainer(checked(options));
  trainer.add_callback(Passes()).end = [&] { keep(false); };
  Counts sixth;
  trainer.add_callback(Spy()).train_batch_start = [&](BatchContext& context) {
    keep(true);
    if (context.global_step() == 6) sixth = counts;
    counts = {};
  };
  trainer.fit(model, regression_loader(64, {.batch_size = 8}));
  EXPECT_FALSE(sixth.launches.empty());
  return sixth;
}

Counts count_with(int extra_parameters, const TrainerOptions& options) {
  Model model;
  std::vector<Tensor> extra;
  extra.reserve(extra_parameters);
  for (int i = 0; i < extra_parameters; ++i)
    extra.push_back(model.register_parameter(fmt::format("extra{}", i), torch::ones(3)));
  model.configure = [&](Optimizers& all) { all.add<torch::optim::Adam>(model.parameters(), 0.01); };
  model.training = [&](const Batch& batch, Step& step) {
    const Tensor loss = model.loss(batch) + torch::stack(extra).square().mean();
    step.log("loss", loss, {.on_epoch = true});
    step.count("tokens", batch[0].tensor().gt(0).sum());
    return loss;
  };
  return count_step(model, options);
}

TEST(AStepOnAGpu, NeverWaitsAndLaunchesNoMoreForMoreParameters) {
  for (const TrainerOptions& options : std::vector<TrainerOptions>{
           {},
           {.gradient_clip_val = 0.1},
           {.gradient_clip_algorithm = GradientClip::value, .gradient_clip_val = 0.1},
           {.precision = Precision::bf16_mixed}}) {
    const Counts few = count_with(2, options);
    EXPECT_THAT(few.waits, IsEmpty());
    EXPECT_EQ(count_with(100, options).launches, few.launches);
  }
}

}  // namespace
