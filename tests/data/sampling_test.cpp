#include "support/models.h"
#include "support/property.h"
#include "support/support.h"

namespace {

using namespace fulgur;
using namespace support;
using testing::ElementsAre;

std::vector<double> drawn_in(const DataLoader& loader, int64_t epoch) {
  std::vector<double> all;
  for (const Batch& batch : loader.epoch(epoch)) {
    for (const double value : values_of(batch[0].tensor())) all.push_back(value);
  }
  return all;
}

RC_GTEST_PROP(Sampling, AnEpochHasEachSampleOnceWhateverTheWorkersAndBatchSize, ()) {
  seed_everything(between(0, 1000));
  const int64_t size = between(1, 60);
  const int64_t batch_size = between(1, 70);
  const int64_t epoch = between(0, 5);
  const bool drop_last = maybe();
  std::vector<double> reference = drawn_in(counting_loader(size, {.shuffle = true}), epoch);
  RC_ASSERT(std::ranges::is_permutation(reference, values_of(torch::arange(size))));

  const DataLoader loader = counting_loader(size, {.batch_size = batch_size,
                                                   .drop_last = drop_last,
                                                   .num_workers = static_cast<int>(between(0, 3)),
                                                   .shuffle = true});
  if (drop_last) reference.resize(size / batch_size * batch_size);
  RC_ASSERT(drawn_in(loader, epoch) == reference);
  RC_ASSERT(loader.num_batches().value() == (std::ssize(reference) + batch_size - 1) / batch_size);
}

RC_GTEST_PROP(Sampling, WeightsOfZeroAreNeverDrawn, ()) {
  seed_everything(between(0, 1000));
  const int64_t size = between(1, 30);
  const torch::Tensor weights = torch::rand(size) * (torch::rand(size) > 0.5);
  weights[between(0, size - 1)] = 1;
  const bool replacement = maybe();
  const int64_t count = between(1, replacement ? 100 : (weights > 0).sum().item<int64_t>());
  const auto sampler = std::make_shared<WeightedRandomSampler>(
      weights, WeightedRandomSamplerOptions{.num_samples = count, .replacement = replacement});

  const std::vector<double> drawn =
      drawn_in(counting_loader(size, {.batch_size = 7, .sampler = sampler}), 0);
  RC_ASSERT(std::ssize(drawn) == count);
  for (const double index : drawn)
    RC_ASSERT(weights[static_cast<int64_t>(index)].item<float>() > 0);
  RC_ASSERT(replacement || std::set(drawn.begin(), drawn.end()).size() == drawn.size());
}

TEST(Sampling, FollowsTheWeights) {
  for (const bool replacement : {true, false}) {
    const WeightedRandomSampler sampler(torch::tensor({1.0, 3.0, 6.0}),
                                        {.num_samples = 1, .replacement = replacement});
    std::array<double, 3> shares{};
    for (uint64_t seed = 0; seed < 5000; ++seed) {
      Sample random(seed);
      shares.at(sampler.indices(3, random).front()) += 1.0 / 5000;
    }
    EXPECT_THAT(shares, testing::Pointwise(testing::DoubleNear(0.02), {0.1, 0.3, 0.6}));
  }
}

TEST(Sampling, ShufflingFavoursNoOrder) {
  const DataLoader loader = counting_loader(3, {.batch_size = 3, .shuffle = true});
  std::map<std::vector<double>, int> seen;
  for (int epoch = 0; epoch < 3000; ++epoch) ++seen[drawn_in(loader, epoch)];
  ASSERT_EQ(seen.size(), 6);
  for (const auto& entry : seen) EXPECT_NEAR(entry.second, 500, 70);
}

TEST(Sampling, TheOrderDependsOnSeedAndEpochAlone) {
  const DataLoader loader = counting_loader(50, {.batch_size = 8, .shuffle = true});
  const torch::Tensor expected_draw = torch::rand(1);
  seed_everything(0);
  const std::vector<double> first = drawn_in(loader, 0);
  EXPECT_TRUE(torch::rand(1).equal(expected_draw));
  EXPECT_EQ(drawn_in(loader, 0), first);
  EXPECT_NE(drawn_in(loader, 1), first);
  seed_everything(1);
  EXPECT_NE(drawn_in(loader, 0), first);
}

struct Listed final : Sampler {
  explicit Listed(std::vector<int64_t> chosen) : order(std::move(chosen)) {}
  std::vector<int64_t> indices(int64_t /*size*/, Sample& /*random*/) const override {
    return order;
  }
  std::vector<int64_t> order;
};

TEST(Sampling, TakesAUsersOrderAndChecksIt) {
  const auto with = [](std::vector<int64_t> order) {
    return counting_loader(5, {.batch_size = 2, .sampler = std::make_shared<Listed>(order)});
  };
  EXPECT_THAT(drawn_in(with({4, 4, 1}), 0), ElementsAre(4, 4, 1));
  EXPECT_THAT(error_of([&] { drawn_in(with({5}), 0); }), Mentions("index 5", "5 samples"));
}

TEST(Sampling, RefusesBadWeights) {
  EXPECT_THAT(error_of([] { WeightedRandomSampler(torch::tensor({1.0, -1.0})); }),
              Mentions("weight 1"));
  EXPECT_THAT(error_of([] { WeightedRandomSampler(torch::zeros(2)); }), Mentions("above zero"));
  EXPECT_THAT(error_of([] { WeightedRandomSampler(torch::eye(2)[0], {.replacement = false}); }),
              Mentions("without replacement"));
  const auto two = std::make_shared<WeightedRandomSampler>(torch::ones(2));
  EXPECT_THAT(error_of([&] { counting_loader(3, {.sampler = two}).epoch(0); }),
              Mentions("2 weights", "3 samples"));
}

}  // namespace
