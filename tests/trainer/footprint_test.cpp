#include <c10/core/CPUAllocator.h>
#include <c10/util/ScopeExit.h>
#include <malloc.h>
#include <sys/resource.h>

#include <fstream>

#include "support/models.h"
#include "support/support.h"

namespace {

using namespace fulgur;
using namespace support;

constexpr int64_t megabyte = 1 << 20;

int64_t allocated_megabytes() {
  const auto heap = mallinfo();
  return (int64_t{heap.uordblks} + heap.hblkhd) / megabyte;
}

int64_t resident_megabytes() {
  int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * getpagesize() / megabyte;
}

/// What `ulimit -d` counts.
int64_t writable_megabytes() {
  std::ifstream file("/proc/self/statm");
  int64_t pages = 0;
  for (int field = 0; field < 6; ++field) file >> pages;
  return pages * getpagesize() / megabyte;
}

torch::Tensor block_of(int64_t megabytes) {
  return torch::empty(megabytes * megabyte, torch::kByte);
}

torch::Tensor kernel_result_of(int64_t megabytes) {
  return torch::ones(1).expand(megabytes * megabyte / 4).abs();
}

TEST(BlockCache, ServesTheTrainingThreadAloneAndIsEmptiedAtTheEnd) {
  const c10::Allocator* allocator = c10::GetCPUAllocator();
  const int64_t before = allocated_megabytes();
  torch::Tensor survivor;
  Model model;
  model.epoch_end = [&](EpochEnd&) {
    std::jthread([] { block_of(40); }).join();
    EXPECT_LT(allocated_megabytes() - before, 10);
    const void* first = block_of(40).data_ptr();
    EXPECT_GE(allocated_megabytes() - before, 39);
    EXPECT_EQ(block_of(40).data_ptr(), first);
    survivor = block_of(1).fill_(7);
  };
  Trainer(quiet({.max_epochs = 1})).fit(model, regression_loader(1, {}));

  EXPECT_EQ(c10::GetCPUAllocator(), allocator);
  EXPECT_LT(allocated_megabytes() - before, 10);
  EXPECT_EQ(survivor.resize_(2 * megabyte)[megabyte - 1].item<int>(), 7);
}

TEST(BlockCache, StaysBoundedWhenShapesKeepChanging) {
  const int64_t before = allocated_megabytes();
  Model model;
  model.training = [&](const Batch&, Step& step) {
    block_of(10 + step.batch_idx());
    EXPECT_LT(allocated_megabytes() - before, 100);
    return Output();
  };
  EXPECT_EQ(Trainer(quiet({.max_epochs = 1})).fit(model, regression_loader(30, {})).global_step(),
            30);
}

TEST(BlockCache, ResultsOfAnySizeShareMemoryThatIsGivenBackAtTheEnd) {
  const int64_t before = resident_megabytes();
  std::vector<torch::Tensor> survivors;
  Model model;
  model.training = [&](const Batch& batch, Step& step) {
    const int64_t pieces = 1 + step.batch_idx();
    std::vector<torch::Tensor> results;
    results.reserve(pieces);
    for (int64_t i = 0; i < pieces; ++i)
      results.push_back(torch::ones(1).expand(40 * megabyte / pieces).abs());
    survivors.push_back(results.back().narrow(0, 0, 50'000) * pieces);
    EXPECT_LT(resident_megabytes() - before, 260);
    return model.loss(batch);
  };
  Trainer(quiet({.max_epochs = 1})).fit(model, regression_loader(4, {}));

  EXPECT_LT(resident_megabytes() - before, 60);
  for (int64_t value = 0; torch::Tensor& survivor : survivors) {
    EXPECT_TRUE(survivor.eq(++value).all().item<bool>());
    EXPECT_EQ(survivor.resize_(megabyte)[0].item<int64_t>(), value);
  }
}

TEST(BlockCache, KeepsItsBlocksWhileKeptResultsPileUp) {
  const int64_t before = allocated_megabytes();
  std::vector<torch::Tensor> kept;
  int64_t steps_without_block = 0;
  Model model;
  model.training = [&](const Batch&, Step&) {
    block_of(40);
    kept.push_back(kernel_result_of(2));
    steps_without_block += allocated_megabytes() - before < 39 ? 1 : 0;
    return Output();
  };
  Trainer(quiet({.max_epochs = 1})).fit(model, regression_loader(40, {}));
  EXPECT_LT(steps_without_block, 10);
}

TEST(BlockCache, LeavesALimitOnDataToTheApplication) {
  rlimit usual{};
  getrlimit(RLIMIT_DATA, &usual);
  const auto restore = c10::make_scope_exit([&] { setrlimit(RLIMIT_DATA, &usual); });
  const rlimit small{static_cast<rlim_t>((writable_megabytes() + 300) * megabyte), usual.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_DATA, &small), 0);
  torch::Tensor survivor;
  Model model;
  model.training = [&](const Batch&, Step&) {
    survivor = kernel_result_of(1);
    kernel_result_of(200);
    return Output();
  };
  Trainer(quiet({.max_epochs = 1})).fit(model, regression_loader(1, {}));
  EXPECT_NO_THROW(block_of(200));
}

TEST(BlockCache, StandsAsideForAnApplicationsAllocator) {
  // Its blocks have a context of their own, which only it can recognise.
  static struct OwnAllocator final : c10::Allocator {
    c10::DataPtr allocate(size_t bytes) override {
      auto* owner = new c10::DataPtr(c10::GetDefaultCPUAllocator()->allocate(bytes));
      return {owner->get(), owner, [](void* held) { delete static_cast<c10::DataPtr*>(held); },
              c10::Device(c10::kCPU)};
    }
    bool is_simple_data_ptr(const c10::DataPtr& /*pointer*/) const override { return true; }
    void copy_data(void* to, const void* from, size_t bytes) const override {
      default_copy_data(to, from, bytes);
    }
  } own;
  c10::Allocator* usual = c10::GetCPUAllocator();
  const auto restore = c10::make_scope_exit([&] { c10::SetCPUAllocator(usual); });
  c10::SetCPUAllocator(&own);
  Model model;
  model.training = [&](const Batch& batch, Step&) {
    const torch::Tensor result = kernel_result_of(1);
    EXPECT_EQ(result.storage().allocator(), &own);
    EXPECT_TRUE(torch::_lazy_clone(result).equal(result));
    return model.loss(batch);
  };
  Trainer(quiet({.max_epochs = 1})).fit(model, regression_loader(4, {}));
}

TEST(FusedStep, LeavesThreadsAndDenormalsAsTheyWere) {
  torch::set_num_threads(2);
  Model model;
  model.epoch_end = [](EpochEnd&) {
    EXPECT_EQ(torch::get_num_threads(), 2);
    EXPECT_TRUE(
        (torch::full({1 << 18}, 1e-30F) * 1e-10).view(torch::kInt).ne(0).all().item<bool>());
  };
  for (const int64_t size : {1, 1 << 18}) {
    const torch::Tensor extra = model.register_parameter(std::to_string(size), torch::zeros(size));
    model.training = [&](const Batch& batch, Step&) { return model.loss(batch) + extra.sum(); };
    Trainer(quiet({.max_epochs = 1})).fit(model, regression_loader(2, {}));
  }
  torch::set_num_threads(1);
}

}  // namespace
