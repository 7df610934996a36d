#include "support/models.h"
#include "support/support.h"

namespace {

using namespace fulgur;
using namespace support;
using testing::ElementsAre;

TEST(Tree, NestsAndKeepsOrder) {
  const Tree tree =
      dict({{"z", torch::ones({2, 3})}, {"a", list({1, 2.5, opaque(std::string("id"))})}});
  EXPECT_THAT(tree.keys(), ElementsAre("z", "a"));
  EXPECT_EQ(tree[1][1].number(), 2.5);
  EXPECT_EQ(tree["a"][0].tensor().scalar_type(), torch::kLong);
  EXPECT_EQ(tree["a"][2].as<std::string>(), "id");
  EXPECT_THAT(tree.to_string(), testing::StartsWith("{z: Float[2, 3], a: [the number 1, "));

  const Tree doubled = tree.map([](const torch::Tensor& tensor) { return tensor * 2; });
  EXPECT_EQ(doubled["z"].tensor().sum().item<int>(), 12);
  EXPECT_EQ(doubled["a"][2].as<std::string>(), "id");
  EXPECT_EQ(doubled.leaves().size(), 1);
}

TEST(Tree, IsEmptyWithoutContent) {
  for (const Tree& tree : {Tree(), Tree(torch::Tensor()), list({}), dict({})})
    EXPECT_TRUE(tree.empty());
  for (const Tree& tree : {Tree(0), Tree(torch::empty({0})), list({Tree()})})
    EXPECT_FALSE(tree.empty());
}

TEST(Tree, SaysWhatItHoldsWhenMisread) {
  const Tree batch = dict({{"image", torch::ones(2)}, {"label", torch::ones(2)}});
  EXPECT_THAT(error_of([&] { batch["lable"]; }), Mentions("lable", "image, label"));
  EXPECT_THAT(error_of([&] { batch[2]; }), Mentions("no child 2", "has 2"));
  EXPECT_THAT(error_of([&] { batch.tensors<3>(); }), Mentions("tensors<3>", "2 children"));
  EXPECT_THAT(error_of([&] { batch.tensor(); }), Mentions("not a tensor", "tensors<N>"));
  EXPECT_THAT(error_of([&] { batch["image"].number(); }), Mentions("Float[2]"));
  EXPECT_THAT(error_of([&] { list({1})["x"]; }), Mentions("not a dictionary", "position"));
  EXPECT_THAT(error_of([&] { opaque(1).as<double>(); }), Mentions("double", "opaque int"));
  EXPECT_THAT(error_of([&] { dict({{"a", 1}, {"a", 2}}); }), Mentions("twice"));
}

TEST(State, GivesBackWhatItWasGiven) {
  const State state{{"count", 3},
                    {"seed", ~uint64_t{0}},
                    {"name", "relu"},
                    {"mean", torch::ones(2)},
                    {"inner", State{{"flag", true}}}};
  EXPECT_EQ(state.get<int>("count"), 3);
  EXPECT_EQ(state.get<double>("count"), 3.0);
  EXPECT_EQ(state.get<uint64_t>("seed"), ~uint64_t{0});
  EXPECT_EQ(state.get<std::string>("name"), "relu");
  EXPECT_TRUE(state.get<State>("inner").get<bool>("flag"));
  EXPECT_THAT(error_of([&] { state.get<int>("name"); }), Mentions("name", "text", "integer"));
  EXPECT_THAT(error_of([&] { state.get<int>("cuont"); }), Mentions("cuont", "count"));

  const State copy = state.clone();
  state.get<torch::Tensor>("mean").zero_();
  EXPECT_THAT(values_of(copy.get<torch::Tensor>("mean")), ElementsAre(1, 1));
}

TEST(Limit, RefusesWhatCannotBe) {
  EXPECT_THAT(error_of([] { Limit::batches(-1); }), Mentions("at least 0"));
  EXPECT_THAT(error_of([] { Limit::fraction(2); }), Mentions("between 0 and 1", "Limit::batches"));
  EXPECT_THAT(error_of([] { Limit::fraction(0.01).apply(10); }), Mentions("less than one"));
  EXPECT_THAT(error_of([] { Limit::fraction(0.5).apply(std::nullopt); }), Mentions("stream"));
  EXPECT_EQ(Limit::fraction(0.5).apply(7), 3);
  EXPECT_EQ(Limit::batches(9).apply(7), 7);
}

}  // namespace
