#include "fulgur/data/combine.h"

#include "support/checked.h"
#include "support/models.h"
#include "support/support.h"

namespace {

using namespace fulgur;
using namespace support;
using testing::ElementsAre;
using Values = std::vector<double>;

DataLoader numbers(int64_t from, int64_t count, DataLoaderOptions options = {}) {
  return DataLoader(TensorDataset({torch::arange(from, from + count, torch::kDouble)}), options);
}

Values flat(const Batch& batch) {
  Values values;
  for (const torch::Tensor& leaf : batch.leaves())
    std::ranges::copy(values_of(leaf), std::back_inserter(values));
  return values;
}

Values epoch_of(const DataLoader& loader, int64_t epoch = 0) {
  Values values;
  for (const Batch& batch : loader.epoch(epoch))
    std::ranges::copy(flat(batch), std::back_inserter(values));
  return values;
}

Values below(Values values, double bound) {
  std::erase_if(values, [&](double value) { return value >= bound; });
  return values;
}

TEST(ZipLoaders, EndsWithTheShortestOrCyclesIt) {
  const DataLoader a = numbers(0, 5, {.batch_size = 2});
  const DataLoader b = numbers(10, 2);
  EXPECT_EQ(zip_loaders({a, b}).num_batches(), 2);
  EXPECT_THAT(epoch_of(zip_loaders({a, b}), 3), ElementsAre(0, 1, 10, 2, 3, 11));
  const DataLoader cycled = zip_loaders({{"a", a}, {"b", b}}, {.cycle = true});
  EXPECT_EQ(cycled.num_batches(), 3);
  EXPECT_THAT(epoch_of(cycled, 1), ElementsAre(0, 1, 10, 2, 3, 11, 4, 10));
  EXPECT_EQ((*cycled.epoch(0)).to_string(), "{a: [Double[2]], b: [Double[1]]}");
}

TEST(ZipLoaders, ShufflesEachLoaderAndEachCycleAnew) {
  seed_everything(1);
  const DataLoader small = numbers(0, 8, {.batch_size = 8, .shuffle = true});
  const DataLoader zipped = zip_loaders({small, small, numbers(10, 2)}, {.cycle = true});
  std::set<Values> orders;
  for (const int64_t epoch : {0, 1}) {
    for (const Batch& batch : zipped.epoch(epoch)) orders.insert({flat(batch[0]), flat(batch[1])});
  }
  EXPECT_EQ(orders.size(), 8);
}

TEST(MixLoaders, GivesExactSharesAndGoesOnInTheNextEpoch) {
  seed_everything(1);
  const DataLoader mixed =
      mix_loaders({numbers(0, 7), numbers(100, 2)}, {.num_batches = 12, .weights = {1, 3}});
  EXPECT_EQ(mixed.num_batches(), 12);
  EXPECT_THAT(below(epoch_of(mixed, 0), 100), ElementsAre(0, 1, 2));
  EXPECT_THAT(below(epoch_of(mixed, 2), 100), ElementsAre(6, 0, 1));
  EXPECT_EQ(epoch_of(mixed, 2).size(), 12);

  const DataLoader each_once = mix_loaders({{"a", numbers(0, 4)}, {"b", numbers(4, 4)}});
  EXPECT_THAT(epoch_of(each_once, 1), testing::UnorderedElementsAre(0, 1, 2, 3, 4, 5, 6, 7));
  EXPECT_NE(epoch_of(each_once, 0), epoch_of(each_once, 1));
  for (const Batch& batch : each_once.epoch(0))
    EXPECT_THAT(batch.keys(), ElementsAre(flat(batch)[0] < 4 ? "a" : "b"));
}

TEST(CombinedLoaders, RefuseWhatCannotWork) {
  const DataLoader a = regression_loader(4, {});
  const DataLoader stream(RegressionStream(3));
  const auto mixing = [&](const DataLoader& b, const MixLoadersOptions& options) {
    return error_of([&] { mix_loaders({a, b}, options).num_batches(); });
  };
  EXPECT_THAT(mixing(a, {.weights = {1}}), Mentions("1 weights for 2 loaders"));
  EXPECT_THAT(mixing(a, {.weights = {2, -1}}), Mentions("not negative"));
  EXPECT_THAT(mixing(a, {.weights = {1, 1e-3}}), Mentions("loader 1", "never be read"));
  EXPECT_THAT(mixing(a, {.num_batches = INT64_MAX}), Mentions("limit is 100000000"));
  EXPECT_THAT(mixing(stream, {}), Mentions("num_batches and weights"));
  EXPECT_THAT(mixing(zip_loaders({a, stream}), {}), Mentions("outermost"));
  EXPECT_THAT(mixing(regression_loader(4, {.shard = false}), {}), Mentions("all or on none"));
  EXPECT_THAT(error_of([&] { zip_loaders({{"x", a}, {"x", a}}); }), Mentions("named \"x\""));

  Model model;
  Trainer trainer(quiet({.max_epochs = 1}));
  const DataLoader none = regression_loader(4, {.batch_size = 5, .drop_last = true});
  EXPECT_THAT(error_of([&] { trainer.fit(model, zip_loaders({{"a", a}, {"b", none}})); }),
              Mentions("is empty", "loader \"b\"", "drop_last"));
  for (const MixLoadersOptions& options : {MixLoadersOptions(), {.weights = {1, 1}}}) {
    const DataLoader mixed = mix_loaders({a, none}, options);
    EXPECT_THAT(error_of([&] { trainer.fit(model, mixed); }), Mentions("loader 1 has no batch"));
    EXPECT_THAT(error_of([&] { trainer.validate(model, mixed); }), Mentions("loader 1 has no"));
  }
  EXPECT_EQ(mix_loaders({a, none}, {.weights = {1, 0}}).num_batches(), 4);
  const DataLoader cycled = zip_loaders({a, regression_loader(2, {})}, {.cycle = true});
  EXPECT_THAT(error_of([&] { trainer.validate(model, cycled); }), Mentions("more than once"));
}

TEST(MixLoaders, EvaluatesEverySampleOnce) {
  Model model;
  const DataLoader mixed = mix_loaders(
      {regression_loader(7, {.batch_size = 3}), regression_loader(7, {.batch_size = 5})},
      {.weights = {9, 1}});
  Trainer trainer(quiet());
  EXPECT_NEAR(trainer.validate(model, mixed)["val_loss"],
              trainer.validate(model, regression_loader(7, {.batch_size = 7}))["val_loss"], 1e-6);
}

/// Takes batches of `[x, y]` at any depth.
void train_on_all_parts(Model& model) {
  model.training = [&model](const Batch& batch, Step& step) {
    const std::vector<torch::Tensor> leaves = batch.leaves();
    torch::Tensor sum = torch::zeros({});
    for (size_t i = 0; i < leaves.size(); i += 2)
      sum = sum + model.loss(list({leaves[i], leaves[i + 1]}));
    step.log("train_loss", sum, {.on_epoch = true});
    return sum;
  };
}

TEST(CombinedLoaders, AreCheckedAndCountTheirSamples) {
  const DataLoader a = regression_loader(12, {.batch_size = 6, .shuffle = true});
  const DataLoader b = regression_loader(9, {.batch_size = 3});
  for (const auto& [loader, samples] :
       {std::pair(zip_loaders({a, a, b}), 30), std::pair(mix_loaders({{"a", a}, {"b", b}}), 21)}) {
    const Messages messages;
    Model model;
    train_on_all_parts(model);
    Trainer trainer(checked({.max_epochs = 1}));
    int64_t seen = 0;
    trainer.add_callback(Spy()).train_batch_start = [&](BatchContext& batch) {
      seen += batch.batch_size();
      EXPECT_EQ(batch.num_batches(), loader.num_batches());
    };
    trainer.fit(model, loader);
    EXPECT_EQ(seen, samples);
    EXPECT_EQ(trainer.verification().verdict(Check::batch_mixing), Verdict::passed);
    EXPECT_EQ(messages.warnings(), "");
  }
}

/// Has a head for each of the loaders "a" and "b", which may be the first part of a zipped batch.
struct TwoTasks : Model {
  TwoTasks() {
    training = [this](const Batch& batch, Step&) {
      const Batch mixed = batch.kind() == Tree::Kind::list ? batch[0] : batch;
      auto [x, y] = mixed[0].tensors<2>();
      return torch::mse_loss((mixed.contains("a") ? second : other)(first(x).tanh()), y);
    };
  }
  torch::nn::Linear other = register_module("other", torch::nn::Linear(8, 1));
};

TEST(MixLoaders, AreCheckedOnABatchOfEveryLoader) {
  const DataLoader a = regression_loader(40, {.batch_size = 4});
  const DataLoader b = regression_loader(6, {.batch_size = 6});
  const DataLoader mixed = mix_loaders({{"a", a}, {"b", b}});
  const auto verdict_on = [](const DataLoader& loader, bool has_spare_layer = false) {
    seed_everything(1);
    const Messages messages;
    TwoTasks model;
    if (has_spare_layer) model.register_module("spare", torch::nn::Linear(3, 3));
    Trainer trainer(checked({.max_steps = 1}));
    trainer.fit(model, loader);
    EXPECT_EQ(messages.warnings().empty(), !has_spare_layer) << messages.warnings();
    EXPECT_THAT(messages.warnings(), testing::Not(Mentions("other.weight")));
    return trainer.verification().verdict(Check::parameters_train);
  };
  EXPECT_EQ(verdict_on(mixed), Verdict::passed);
  EXPECT_EQ(verdict_on(zip_loaders({mixed, a})), Verdict::passed);
  EXPECT_EQ(verdict_on(mixed, /*has_spare_layer=*/true), Verdict::failed);
  const DataLoader stream(RegressionStream(8), {.batch_size = 4});
  EXPECT_EQ(
      verdict_on(mix_loaders({{"a", a}, {"b", stream}}, {.num_batches = 4, .weights = {1, 1}})),
      Verdict::inconclusive);

  TwoTasks model;
  Trainer trainer(
      checked({.max_steps = 1, .verify_options = {.batch_dims = {{"a.0", 0}, {"b.0", 0}}}}));
  trainer.fit(model, mixed);
  EXPECT_EQ(trainer.verification().verdict(Check::batch_mixing), Verdict::passed);
}

/// Its batches follow a state that training moves, and their number differs from pass to pass.
struct Curriculum : BatchSampler, Stateful {
  std::vector<std::vector<int64_t>> batches(int64_t size, Sample& random) const override {
    const auto width = static_cast<int64_t>(2 + ((random.seed() % 7) + level) % 3);
    std::vector<std::vector<int64_t>> all;
    for (int64_t i = 0; i < size; ++i) {
      if (i % width == 0) all.emplace_back();
      all.back().push_back((i + level) % size);
    }
    return all;
  }
  void save_state(State& state) const override { state.set("level", level); }
  void load_state(const State& state) override { level = state.get<int64_t>("level"); }
  int64_t level = 0;
};

struct Noisy : Dataset {
  int64_t size() const override { return 9; }
  Tree get(int64_t /*index*/, Sample& sample) const override {
    return list({torch::randn(4, sample.generator()), torch::ones(1)});
  }
};

DataLoader loader_to_resume(int kind, const std::shared_ptr<Curriculum>& curriculum) {
  const DataLoader plain = regression_loader(11, {.batch_size = 2, .shuffle = true});
  const DataLoader noisy(Noisy(), {.batch_size = 4, .num_workers = 2, .shuffle = true});
  const DataLoader own = regression_loader(9, {.batch_sampler = curriculum});
  const DataLoader finite(RegressionStream(5), {.batch_size = 2, .num_workers = 1});
  const DataLoader endless(RegressionStream(std::nullopt), {.batch_size = 3, .num_workers = 1});
  const auto tokens = std::make_shared<TokenBatchSampler>(
      TokenBatchSampler({1, 2, 3, 1, 2, 3, 1, 2, 3}, {.max_tokens = 4, .shuffle = true}));
  return std::vector{
      own,
      DataLoader(Noisy(), {.batch_sampler = tokens, .num_workers = 2}),
      zip_loaders({plain, noisy, own, finite, endless}, {.cycle = true}),
      zip_loaders({finite, endless}),
      mix_loaders({noisy, own, finite, endless}, {.num_batches = 13, .weights = {1, 2, 2, 1}}),
      mix_loaders({zip_loaders({plain, own}), mix_loaders({noisy, plain}, {.weights = {2, 1}})},
                  {.num_batches = 7})}[kind];
}

TEST(CombinedLoaders, AndBatchSamplersResumeAfterAnyBatch) {
  for (int kind = 0; kind < 6; ++kind) {
    const auto train = [&](const TempDir& root, int64_t stop_after, std::vector<Values>& seen) {
      seed_everything(3);
      Model model;
      train_on_all_parts(model);
      const auto curriculum = std::make_shared<Curriculum>();
      const TrainerOptions options{
          .accumulate_grad_batches = 2, .default_root_dir = root.path(), .max_epochs = 2};
      // The model checks must leave no trace in the order either.
      Trainer trainer(stop_after == 1 ? checked(options) : quiet(options));
      trainer.add_callback(ModelCheckpoint({.every_n_epochs = 9, .save_top_k = 0}));
      std::stop_source cancel;
      trainer.add_callback(Spy()).train_batch_end = [&](BatchEnd& end) {
        ++curriculum->level;
        seen.push_back(flat(end.batch()));
        if (std::ssize(seen) == stop_after) cancel.request_stop();
      };
      const FitResult result = trainer.fit(model, loader_to_resume(kind, curriculum),
                                           {.ckpt_path = "last", .stop_token = cancel.get_token()});
      return std::pair(values_of(weights_of(model)), result.metrics().get("train_loss_epoch"));
    };
    const Messages messages;
    std::vector<Values> expected;
    const auto outcome = train(TempDir(), -1, expected);
    ASSERT_GE(expected.size(), 6);
    for (const int64_t stride : {1, 5}) {
      const TempDir root;
      std::vector<Values> seen;
      for (int64_t stop = stride; stop < std::ssize(expected); stop += stride) {
        train(root, stop, seen);
        ASSERT_EQ(std::ssize(seen), stop);
      }
      EXPECT_EQ(train(root, -1, seen), outcome) << "loader " << kind << ", stride " << stride;
      ASSERT_EQ(seen, expected) << "loader " << kind << ", stride " << stride;
    }
    EXPECT_EQ(messages.warnings(), "");
  }
}

TEST(CombinedLoaders, WarnOfOtherWeightsOnAResume) {
  const TempDir root;
  const auto warnings_with = [&](const DataLoader& loader, int64_t steps) {
    const Messages messages;
    Model model;
    Trainer trainer(quiet({.default_root_dir = root.path(), .max_steps = steps}));
    trainer.add_callback(ModelCheckpoint());
    trainer.fit(model, loader, {.ckpt_path = "last"});
    return messages.warnings();
  };
  const DataLoader a = regression_loader(16, {});
  EXPECT_EQ(warnings_with(mix_loaders({a, a}, {.weights = {1, 1}}), 1), "");
  EXPECT_THAT(warnings_with(mix_loaders({a, a}, {.weights = {1, 3}}), 2),
              Mentions("no longer exact", "weight of loader 1"));
  EXPECT_THAT(warnings_with(a, 3), Mentions("no longer exact", "another kind"));
}

}  // namespace
