#include <sstream>

#include "fixtures.h"

namespace {

using namespace fulgur;
using namespace support;
using testing::ElementsAre;

using Loading = WeightFiles;

void expect_fixture_values(const TiedNet& net) {
  EXPECT_THAT(values_of(net.first->weight), ElementsAre(0, 1, 2, 3, 4, 5));
  EXPECT_THAT(values_of(net.norm->running_var), ElementsAre(50, 51, 52));
  EXPECT_THAT(values_of(net.norm->num_batches_tracked), ElementsAre(60));
  EXPECT_THAT(values_of(net.last->parameters()[1]), ElementsAre(80, 81, 82));
}

TEST_F(Loading, TellsPythonsFormatsByTheirContent) {
  for (const std::string name :
       {"state_dict.pt", "legacy.pt", "deflated.pt", "nested.pt", "tied.safetensors"}) {
    SCOPED_TRACE(name);
    write_file(path, read_file("fixtures/" + name));
    TiedNet fresh;
    EXPECT_EQ(load_weights(fresh, path).to_string(), "all weights match");
    expect_fixture_values(fresh);
  }
}

TEST_F(Loading, TakesWeightsAndPlainHyperparametersFromLightning) {
  load_weights(net, "fixtures/lightning.ckpt", {.prefixes = {{"net.", ""}}});
  expect_fixture_values(net);

  const State found = read_hyperparameters("fixtures/lightning.ckpt");
  EXPECT_THAT(found.keys(), ElementsAre("inner", "name", "rate", "sizes", "width"));
  EXPECT_EQ(found.get<int>("width"), 3);
  EXPECT_EQ(found.get<double>("rate"), 0.25);
  EXPECT_EQ(found.get<std::string>("name"), "relu");
  EXPECT_EQ(found.get<Tree>("sizes")[1].number(), 8);
  EXPECT_TRUE(found.get<State>("inner").get<bool>("on"));
}

TEST_F(Loading, FollowsViewsAndConvertsFloats) {
  const torch::Tensor grid = torch::arange(12.0).view({3, 4});
  const std::map<std::string, torch::Tensor> expected{
      {"transposed", grid.t().contiguous()},
      {"strided", torch::tensor({{4.0, 6.0}, {8.0, 10.0}})},
      {"expanded", torch::tensor({11.0, 11.0})},
      {"parameter", grid[1].to(torch::kHalf)},
      {"bfloat16", grid},
      {"float8", grid.to(torch::kDouble)},
      {"sparse", grid.to_sparse()}};
  for (const std::string file : {"views.pt", "views.ckpt"}) {
    Zeros module(expected);
    load_weights(module, "fixtures/" + file);
    for (const auto& [name, tensor] : expected)
      EXPECT_TRUE(module[name].to_dense().equal(tensor.to_dense())) << file << ": " << name;
  }
}

TEST_F(Loading, ServesAModuleThatWasConvertedWithItsCountOfBatches) {
  net.to(torch::kBFloat16);
  load_weights(net, "fixtures/state_dict.pt");
  expect_fixture_values(net);
}

TEST_F(Loading, DoesWithoutTheCountOfBatches) {
  const torch::Tensor two = torch::full(3, 2.0);
  EXPECT_TRUE(
      load_weights(
          net.norm,
          saved({{"weight", two}, {"bias", two}, {"running_mean", two}, {"running_var", two}}))
          .ok());
  EXPECT_TRUE(net.norm->running_mean.equal(two));
}

TEST_F(Loading, NeverTakesIntegersForFloats) {
  Zeros module({{"w", torch::ones(2)}});
  const auto file = saved({{"w", torch::ones(2, torch::kChar)}});
  EXPECT_THAT(error_of([&] { load_weights(module, file); }),
              Mentions("w (Char[2] in the file, Float[2] in the model)"));
}

TEST_F(Loading, AKeyChoosesAmongDictionaries) {
  load_weights(net, "fixtures/nested.pt", {.key = "ema"});
  EXPECT_EQ(weights_of(net).count_nonzero().item<int>(), 0);
  const std::string nested = read_file("fixtures/nested.pt");
  EXPECT_THAT(refusal_of(nested, {.key = "EMA"}), Mentions("keys with weights: ema, model"));
  EXPECT_THAT(refusal_of(nested, {.prefixes = {{"ema.", ""}}}), Mentions(R"({.key = "ema"})"));
  EXPECT_THAT(refusal_of(read_file("fixtures/tied.safetensors"), {.key = "ema"}),
              Mentions("only files of torch.save"));
}

TEST_F(Loading, PrefixesAreWholePartsAndTheLongestWins) {
  const auto value = [](double x) { return torch::full(1, x); };
  const auto file =
      saved({{"net.a", value(1)}, {"net.fc.a", value(2)}, {"net2.a", value(3)}, {"a", value(4)}});
  Zeros module({{"a", value(0)}, {"head.a", value(0)}, {"net2.a", value(0)}, {"b", value(0)}});
  const LoadReport report =
      load_weights(module, file, {.prefixes = {{"net", ""}, {"net.fc.", "head"}}, .strict = false});
  EXPECT_THAT(values_of(torch::cat({module["a"], module["head.a"], module["net2.a"]})),
              ElementsAre(1, 2, 3));
  std::ostringstream printed;
  printed << report;
  EXPECT_EQ(printed.str(), "missing from the file: b\nextra in the file: a");
  EXPECT_THAT(
      error_of([&] { load_weights(module, file, {.prefixes = {{"net", "x"}, {"net2", "x"}}}); }),
      Mentions("both net.a and net2.a the name x.a"));
}

TEST_F(Loading, SuggestsThePrefixThatWouldHelp) {
  const std::string lightning = read_file("fixtures/lightning.ckpt");
  const auto advice = Mentions(R"(Everything matches with {.prefixes = {{"net.", ""}}})");
  EXPECT_THAT(refusal_of(lightning), advice);
  const Messages messages;
  EXPECT_FALSE(load_weights(net, path, {.strict = false}).ok());
  EXPECT_THAT(messages.warnings(), testing::AllOf(advice, Mentions("matches 0 of the model's 9")));

  torch::nn::Module outer;
  outer.register_module("backbone", std::make_shared<TiedNet>());
  outer.register_module("head", torch::nn::Linear(7, 7));
  EXPECT_THAT(
      error_of([&] { load_weights(outer, "fixtures/state_dict.pt"); }),
      Mentions(R"(9 of the model's 11 tensors match with {.prefixes = {{"", "backbone."}})"));
}

TEST_F(Loading, OneNameServesTiedWeights) {
  const torch::Tensor weight = torch::ones({3, 2});
  const LoadReport report = load_weights(net, saved({{"2.weight", weight}}), {.strict = false});
  EXPECT_THAT(report.missing, testing::Not(testing::Contains("0.weight")));
  EXPECT_TRUE(net.first->weight.equal(weight));

  torch::nn::Sequential untied(torch::nn::Linear(2, 3), torch::nn::BatchNorm1d(3),
                               torch::nn::Linear(2, 3));
  load_weights(untied, "fixtures/tied.safetensors");
  EXPECT_THAT(values_of(untied->named_parameters()["2.weight"]), ElementsAre(0, 1, 2, 3, 4, 5));

  const auto differing = saved({{"0.weight", weight * 2}, {"2.weight", weight * 3}});
  EXPECT_THAT(refusal_of(read_file(differing), {.strict = false}),
              Mentions("ties 0.weight to 2.weight"));
}

using Saving = WeightFiles;

TEST_F(Saving, EveryKindOfTensorComesBack) {
  const torch::Tensor grid = torch::arange(24.0).view({1, 2, 3, 4});
  std::map<std::string, torch::Tensor> tensors{
      {"channels_last", grid.contiguous(at::MemoryFormat::ChannelsLast)},
      {"strided", grid[0][1].t().slice(0, 1, 4, 2)},
      {"conjugate", torch::complex(grid, grid).conj()},
      {"scalar", torch::tensor(INT64_MAX)},
      {"empty", torch::empty({0, 3})},
      {"bfloat16", grid.to(torch::kBFloat16)},
      {"uint16", grid.to(torch::kUInt16)},
      {"größe.bool", grid > 5}};
  for (const std::string name : {"new/folder.safetensors", "a.pt", "a.PTH", "a.bin"}) {
    Zeros module(tensors);
    load_weights(module, saved(tensors, name));
    for (const auto& [key, tensor] : tensors)
      EXPECT_TRUE(module[key].to_dense().equal(tensor.to_dense())) << name << ": " << key;
    tensors["coo"] = grid.to_sparse();
  }
}

TEST_F(Saving, AFailureLeavesTheOldFileAndNoOther) {
  const std::string before = read_file(saved({{"w", torch::ones(2)}}, "a.safetensors"));
  EXPECT_THAT(error_of([&] { saved({{"w", torch::eye(2).to_sparse()}}, "a.safetensors"); }),
              Mentions("a.safetensors", "cannot hold w", ".pt"));
  EXPECT_THAT(error_of([&] { save_weights(net, folder.path() / "a.ckpt"); }),
              Mentions("a.ckpt", "must end in .safetensors"));
  EXPECT_EQ(read_file(folder.path() / "a.safetensors"), before);
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
}

}  // namespace
