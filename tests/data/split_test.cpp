#include <numeric>

#include "support/property.h"
#include "support/support.h"

namespace {

using namespace fulgur;
using namespace support;
using testing::ElementsAre;
using testing::SizeIs;
using testing::UnorderedElementsAre;

int64_t count_of(int64_t label, const torch::Tensor& labels, const std::vector<int64_t>& part) {
  const int64_t* values = labels.const_data_ptr<int64_t>();
  return std::ranges::count_if(part, [&](int64_t index) { return values[index] == label; });
}

TEST(Split, SharesAreFractionsOrCounts) {
  EXPECT_THAT(random_split(100, {0.7, 0.2, 0.1}), ElementsAre(SizeIs(70), SizeIs(20), SizeIs(10)));
  EXPECT_THAT(random_split(60000, {55000, 5000}), ElementsAre(SizeIs(55000), SizeIs(5000)));
  EXPECT_THAT(random_split(5, {1, 0}), ElementsAre(SizeIs(5), SizeIs(0)));
  EXPECT_THAT(random_split(3, {0.98, 0.01, 0.01}), ElementsAre(SizeIs(1), SizeIs(1), SizeIs(1)));
}

// A checkpoint's validation figures hold only as long as its seed gives the same split.
TEST(Split, DependsOnItsSeedAloneAndNeverChanges) {
  seed_everything(1);
  const torch::Tensor next_draw = torch::rand(3);
  seed_everything(1);
  EXPECT_THAT(random_split(10, {0.7, 0.3})[1], ElementsAre(7, 0, 5));
  EXPECT_THAT(stratified_split(torch::arange(10) % 2, {0.6, 0.4}, {.seed = 7})[1],
              ElementsAre(3, 2, 6, 7));
  EXPECT_TRUE(torch::rand(3).equal(next_draw));
  EXPECT_NE(random_split(50, {0.5, 0.5}, {.seed = 1}), random_split(50, {0.5, 0.5}, {.seed = 2}));
}

RC_GTEST_PROP(Split, EachSampleIsInOnePartAndEachClassKeepsItsShare, ()) {
  torch::manual_seed(between(0, 1000));
  const int64_t classes = between(1, 12);
  const torch::Tensor labels = torch::randint(classes, {between(40, 200)});
  const double held_out = static_cast<double>(between(10, 45)) / 100;
  const auto [train, val, test] =
      stratified_split(labels, {1 - (2 * held_out), held_out, held_out});

  std::vector<int64_t> all = train, expected(labels.size(0));
  all.insert(all.end(), val.begin(), val.end());
  all.insert(all.end(), test.begin(), test.end());
  std::ranges::sort(all);
  std::iota(expected.begin(), expected.end(), 0);
  RC_ASSERT(all == expected);
  for (int64_t label = 0; label < classes; ++label) {
    const auto members = static_cast<double>(count_of(label, labels, all));
    RC_ASSERT(members == 0.0 || count_of(label, labels, train) > 0);
    RC_ASSERT(std::abs(static_cast<double>(count_of(label, labels, val)) - members * held_out) <=
              1);
  }
}

TEST(Split, ManySmallClassesStillFillTheHeldOutPart) {
  const torch::Tensor pairs = torch::arange(200) % 100;
  EXPECT_THAT(stratified_split(pairs, {0.8, 0.2}), ElementsAre(SizeIs(160), SizeIs(40)));
}

TEST(Split, AClassOfOneIsTrainedOn) {
  const torch::Tensor labels = torch::tensor({5, -1, -1, 9});
  const auto [train, val] = stratified_split(labels, {0.3, 0.7});
  EXPECT_THAT(values_of(labels.index({torch::tensor(train)})), UnorderedElementsAre(5, -1, 9));
  EXPECT_THAT(values_of(labels.index({torch::tensor(val)})), ElementsAre(-1));
}

/// Sample i is i and a random number.
struct Noisy final : Dataset {
  int64_t size() const override { return 20; }
  Tree get(int64_t index, Sample& sample) const override {
    return list({index, torch::rand({}, sample.generator())});
  }
  Batch get_batch(const BatchRequest& request) const override {
    ++whole_batches;
    return Dataset::get_batch(request);
  }
  mutable int whole_batches = 0;
};

TEST(Subset, FetchesWholeBatchesThatEqualItsSamples) {
  const auto noisy = std::make_shared<Noisy>();
  const auto [train, val] = random_split(noisy, {0.75, 0.25});
  const Batch whole = *DataLoader(val, {.batch_size = 5}).epoch(3);
  EXPECT_EQ(noisy->whole_batches, 1);
  EXPECT_EQ(values_of(whole[0].tensor()), values_of(torch::tensor(val->indices())));
  const Batch one_by_one = *DataLoader(val, {.batch_size = 5, .collate = default_collate}).epoch(3);
  EXPECT_TRUE(whole[1].tensor().equal(one_by_one[1].tensor()));
}

TEST(Subset, OfATemporaryCanBeSplitAgain) {
  const torch::Tensor y = torch::arange(12) % 3;
  const auto [rest, test] = stratified_split(TensorDataset({y}), y, {0.75, 0.25});
  const Batch held_out = *DataLoader(test, {.batch_size = 9}).epoch(0);
  EXPECT_THAT(values_of(held_out[0].tensor()), UnorderedElementsAre(0, 1, 2));
  const auto [train, val] = random_split(rest, {6, 3});
  Sample sample;
  EXPECT_EQ(val->get(2, sample)[0].number(), rest->indices()[val->indices()[2]] % 3);
}

TEST(Split, MistakesAreNamed) {
  const torch::Tensor y = torch::arange(4);
  EXPECT_THAT(error_of([] { random_split(10, {0.8, 0.1}); }), Mentions("add up to 1", "0.8, 0.1"));
  EXPECT_THAT(error_of([] { random_split(10, {1.5, -0.5}); }), Mentions("negative"));
  EXPECT_THAT(error_of([] { random_split(1, {0.8, 0.2}); }), Mentions("too few for 2 parts"));
  EXPECT_THAT(error_of([&] { stratified_split(y, {0.8, 0.2}); }), Mentions("in 4 classes"));
  EXPECT_THAT(error_of([&] { stratified_split(y / 3, {0.8, 0.2}); }), Mentions("whole numbers"));
  EXPECT_THAT(error_of([] { stratified_split(torch::tensor(3), {0.5, 0.5}); }),
              Mentions("one label per sample"));
  EXPECT_THAT(error_of([] { stratified_split(torch::eye(3), {0.5, 0.5}); }),
              Mentions("one label per sample", "[3, 3]"));
  EXPECT_THAT(error_of([&] { stratified_split(Noisy(), y, {0.5, 0.5}); }),
              Mentions("20 samples", "Long[4]"));
  EXPECT_THAT(error_of([] { const Subset some(Noisy(), {3, 20}); }), Mentions("index 20"));
}

}  // namespace
