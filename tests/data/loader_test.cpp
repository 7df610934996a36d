#include "support/models.h"
#include "support/support.h"

namespace {

using namespace fulgur;
using namespace support;
using testing::ElementsAre;

struct Generated final : Dataset {
  using Get = std::function<Tree(int64_t, Sample&)>;
  Generated(int64_t samples, Get function) : length(samples), make(std::move(function)) {}
  int64_t size() const override { return length; }
  Tree get(int64_t index, Sample& sample) const override { return make(index, sample); }
  int64_t length;
  Get make;
};

std::vector<Batch> batches_of(const DataLoader& loader, int64_t epoch = 0) {
  std::vector<Batch> batches;
  for (const Batch& batch : loader.epoch(epoch)) batches.push_back(batch);
  return batches;
}

TEST(DataLoader, CollatesNestedSamples) {
  const DataLoader loader(Generated(3,
                                    [](int64_t i, Sample&) {
                                      return dict({{"x", list({torch::full({2}, i), 0.5F})},
                                                   {"id", opaque(std::to_string(i))},
                                                   {"y", i}});
                                    }),
                          {.batch_size = 2});
  const Batch batch = batches_of(loader).front();
  EXPECT_EQ(batch["x"].to_string(), "[Long[2, 2], Float[2]]");
  EXPECT_EQ(batch["id"][1].as<std::string>(), "1");
  EXPECT_THAT(values_of(batch["y"].tensor()), ElementsAre(0, 1));
}

TEST(DataLoader, NeedsACollateFunctionForRaggedSamples) {
  const auto ragged =
      std::make_shared<Generated>(2, [](int64_t i, Sample&) { return torch::ones(i + 1); });
  EXPECT_THAT(error_of([&] { batches_of(DataLoader(ragged, {.batch_size = 2})); }),
              Mentions("Float[1]", "Float[2]", "collate"));
  const auto join = [](const std::vector<Tree>& samples) {
    return torch::cat(list(samples).leaves());
  };
  EXPECT_EQ(batches_of(DataLoader(ragged, {.batch_size = 2, .collate = join}))[0].to_string(),
            "Float[3]");
}

TEST(DataLoader, FetchesWholeBatches) {
  struct Whole final : Dataset {
    int64_t size() const override { return 5; }
    Tree get(int64_t /*index*/, Sample& /*sample*/) const override {
      throw std::logic_error("get");
    }
    Batch get_batch(const BatchRequest& request) const override { return request.indices().back(); }
  };
  const auto batches = batches_of(DataLoader(Whole(), {.batch_size = 3}));
  EXPECT_EQ(list(batches).to_string(), "[the number 2, the number 4]");
}

TEST(DataLoader, SeededDrawsInWorkersAreRepeatable) {
  const auto noise = std::make_shared<Generated>(
      12, [](int64_t, Sample& sample) { return torch::rand(2, sample.generator()); });
  const auto draws = [&](int workers, int64_t batch_size, int64_t epoch) {
    return torch::cat(
        list(batches_of(DataLoader(noise, {.batch_size = batch_size, .num_workers = workers}),
                        epoch))
            .leaves());
  };
  EXPECT_TRUE(draws(2, 3, 0).equal(draws(0, 5, 0)));
  EXPECT_FALSE(draws(2, 3, 0).equal(draws(2, 3, 1)));
  EXPECT_FALSE(draws(2, 3, 0)[0].equal(draws(2, 3, 0)[1]));
}

TEST(DataLoader, AWorkersExceptionReachesTheCaller) {
  std::atomic<int> fetched = 0;
  const DataLoader loader(Generated(100'000,
                                    [&](int64_t i, Sample&) {
                                      ++fetched;
                                      if (i == 3) throw std::out_of_range("bad sample");
                                      return list({torch::ones(4), torch::ones(1)});
                                    }),
                          {.num_workers = 2});
  Model model;
  Trainer trainer(quiet());
  EXPECT_THROW(trainer.fit(model, loader), std::out_of_range);
  EXPECT_EQ(trainer.global_step(), 3);
  EXPECT_LE(fetched, 8);
}

TEST(DataLoader, PrefetchesExactlyAsFarAsAllowed) {
  std::atomic<int> fetched = 0;
  {
    const DataLoader loader(Generated(100,
                                      [&](int64_t i, Sample&) {
                                        ++fetched;
                                        fetched.notify_all();
                                        return Tree(i);
                                      }),
                            {.num_workers = 2, .prefetch_factor = 3});
    const auto first = loader.epoch(0);
    for (int seen = fetched; seen < 7; seen = fetched) fetched.wait(seen);
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  EXPECT_EQ(fetched, 1 + (2 * 3));
}

TEST(DataLoader, ThePassAfterOneLeftEarlyIsWhole) {
  Model model;
  Trainer trainer(quiet({.limit_train_batches = Limit::batches(1), .max_epochs = 2}));
  std::vector<int64_t> seen;
  trainer.add_callback(Spy()).evaluation_batch_end = [&](BatchEnd& end) {
    seen.push_back(end.batch_idx());
  };
  const DataLoader loader = regression_loader(6, {.batch_size = 2, .num_workers = 2});
  trainer.fit(model, loader, loader);
  EXPECT_THAT(seen, ElementsAre(0, 1, 0, 1, 2, 0, 1, 2));
}

TEST(DataLoader, ReadsTheSizeAfreshAfterEachEpochsStart) {
  const auto buffer = std::make_shared<Generated>(
      0, [](int64_t, Sample&) { return list({torch::ones(4), torch::ones(1)}); });
  Model model;
  Trainer trainer(quiet({.max_epochs = 3}));
  trainer.add_callback(Spy()).train_epoch_start = [&](Context&) { ++buffer->length; };
  EXPECT_EQ(trainer.fit(model, DataLoader(buffer)).global_step(), 1 + 2 + 3);
}

TEST(DataLoader, RefusesImpossibleOptions) {
  EXPECT_THAT(error_of([] { counting_loader(3, {.batch_size = 0}); }), Mentions("batch_size", "0"));
  EXPECT_THAT(error_of([] { counting_loader(3, {.num_workers = -1}); }), Mentions("num_workers"));
  EXPECT_THAT(error_of([] { DataLoader(std::shared_ptr<Dataset>(nullptr)); }), Mentions("null"));
  EXPECT_THAT(error_of([] { DataLoader(RegressionStream(3), {.shuffle = true}); }),
              Mentions("shuffle"));
  EXPECT_THAT(error_of([] { DataLoader(RegressionStream(3), {.num_workers = 2}); }),
              Mentions("0 or 1"));
}

TEST(TensorDataset, GathersEveryLayoutIntoMemoryOfItsOwn) {
  const torch::Tensor plain = torch::randn({6, 2, 3});
  const std::vector<int64_t> indices = {5, 0, 3};
  for (const torch::Tensor& column :
       {plain, plain.transpose(1, 2), plain > 0, torch::randn({9, 4}).slice(0, 3),
        torch::empty({6, 0}), torch::randn(6, torch::kComplexFloat).conj(),
        torch::ones(1).expand(6)}) {
    const torch::Tensor batch =
        TensorDataset({column}).get_batch(BatchRequest(indices))[0].tensor();
    EXPECT_TRUE(batch.equal(column.index_select(0, torch::tensor(indices))));
    EXPECT_FALSE(batch.is_alias_of(column));
  }
}

TEST(TensorDataset, KeepsStructureAndChecksLengths) {
  const DataLoader named(TensorDataset(dict({{"x", torch::ones({3, 2})}})), {.batch_size = 2});
  EXPECT_EQ(batches_of(named)[1].to_string(), "{x: Float[1, 2]}");
  EXPECT_EQ(batches_of(DataLoader(TensorDataset(torch::ones(3))))[0].to_string(), "[Float[1]]");
  EXPECT_THAT(error_of([] { TensorDataset({torch::ones(10), torch::ones(9)}); }),
              Mentions("same length", "10", "9"));
  EXPECT_THAT(error_of([] { TensorDataset({torch::ones(1), torch::Tensor()}); }),
              Mentions("must be a tensor"));
}

struct Squares : torch::data::Dataset<Squares> {
  torch::data::Example<> get(size_t index) override {
    const torch::Tensor x = torch::tensor(static_cast<int64_t>(index));
    return {x, x * x};
  }
  std::optional<size_t> size() const override { return 5; }
};

TEST(TorchData, DatasetsWorkPlainStackedAndInWorkers) {
  const auto stacked = Squares().map(torch::data::transforms::Stack<>());
  for (const DataLoader& loader :
       {DataLoader(Squares(), {.batch_size = 3}),
        DataLoader(stacked, {.batch_size = 3, .num_workers = 2}),
        DataLoader(stacked, {.batch_size = 3, .collate = default_collate})}) {
    auto [x, y] = batches_of(loader).at(1).tensors<2>();
    EXPECT_THAT(values_of(x), ElementsAre(3, 4));
    EXPECT_THAT(values_of(y), ElementsAre(9, 16));
  }
}

struct Countdown : torch::data::datasets::StatefulDataset<Countdown, std::vector<int>> {
  std::optional<std::vector<int>> get_batch(size_t size) override {
    std::vector<int> batch;
    while (left > 0 && batch.size() < size) batch.push_back(left--);
    return batch.empty() ? std::nullopt : std::optional(batch);
  }
  std::optional<size_t> size() const override { return std::nullopt; }
  void reset() override { left = 3; }
  void save(torch::serialize::OutputArchive& /*archive*/) const override {}
  void load(torch::serialize::InputArchive& /*archive*/) override {}
  int left = 0;
};

TEST(TorchData, AStatefulDatasetIsAStream) {
  const DataLoader loader(Countdown(), {.batch_size = 2});
  for (const int epoch : {0, 1}) {
    EXPECT_THAT(values_of(torch::cat(list(batches_of(loader, epoch)).leaves())),
                ElementsAre(3, 2, 1));
  }
}

}  // namespace
