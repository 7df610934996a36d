#include "support/models.h"
#include "support/support.h"
#include "verify/zoo.h"

namespace {

using fulgur::Check;
using fulgur::Verdict;
using support::Model;
using support::regression_loader;
using support::weights_of;
using torch::Tensor;

fulgur::TrainerOptions checking(fulgur::Verify level,
                                fulgur::TrainerOptions options = {.max_epochs = 2}) {
  options = support::quiet(std::move(options));
  options.verify = level;
  return options;
}

struct Stateful : Model {
  Stateful() {
    register_state("steps", steps);
    register_state("memory", memory);
    training = [this](const fulgur::Batch& batch, fulgur::Step& step) {
      ++steps;
      ++saved;
      memory = memory + 1;
      seen.add_(torch::rand({}));
      dropout->train();
      second->bias.requires_grad_(false);
      batch[0].tensor().mul_(2);
      if (throws) throw std::runtime_error("the step broke");
      step.log("loss", 1);
      return loss(batch);
    };
  }
  void save_state(fulgur::State& state) const override { state.set("saved", saved); }
  void load_state(const fulgur::State& state) override { saved = state.get<int>("saved"); }

  int steps = 0, saved = 0;
  bool throws = false;
  Tensor memory = torch::zeros({2});
  Tensor seen = register_buffer("seen", torch::zeros({}));
};

TEST(NoTrace, VerifyPutsEverythingBackAlsoWhenTheStepThrows) {
  for (const bool throws : {false, true}) {
    Stateful model;
    model.throws = throws;
    model.dropout->eval();
    model.first->weight.mutable_grad() = torch::ones_like(model.first->weight);
    const Tensor x = torch::randn({8, 4});
    const fulgur::Batch batch = fulgur::list({x.clone(), torch::randn({8, 1})});
    const Tensor weights = weights_of(model);
    torch::manual_seed(5);

    const fulgur::Report report = fulgur::verify(model, batch);
    const Tensor next = torch::rand({3});
    torch::manual_seed(5);
    EXPECT_TRUE(next.equal(torch::rand({3})));
    EXPECT_EQ(report.verdict(Check::batch_mixing),
              throws ? Verdict::inconclusive : Verdict::passed);
    EXPECT_TRUE(weights_of(model).equal(weights));
    EXPECT_TRUE(batch[0].tensor().equal(x));
    EXPECT_TRUE(model.first->weight.grad().eq(1).all().item<bool>());
    EXPECT_FALSE(model.second->weight.grad().defined());
    EXPECT_TRUE(model.second->bias.requires_grad());
    EXPECT_TRUE(model.is_training());
    EXPECT_FALSE(model.dropout->is_training());
    EXPECT_EQ(model.steps + model.saved + model.memory.sum().item<int>(), 0);
  }
}

TEST(NoTrace, AStreamIsNotReadAheadAndCallbacksHearNothing) {
  Model model;
  const auto stream = std::make_shared<support::RegressionStream>(std::nullopt);
  fulgur::Trainer trainer(checking(fulgur::Verify::strict, {.max_steps = 3}));
  std::vector<int64_t> positions;
  int optimizer_steps = 0;
  support::Spy& spy = trainer.add_callback(support::Spy());
  spy.train_batch_start = [&](fulgur::BatchContext& batch) {
    EXPECT_EQ(batch.metrics().contains("train_loss"), !positions.empty());
    positions.push_back(stream->position);
  };
  spy.before_optimizer_step = [&](fulgur::OptimizerStep& /*step*/) { ++optimizer_steps; };
  trainer.fit(model, fulgur::DataLoader(stream, {.batch_size = 8}));
  EXPECT_THAT(positions, testing::ElementsAre(8, 16, 24));
  EXPECT_EQ(optimizer_steps, 3);
  EXPECT_EQ(trainer.verification().verdict(Check::batch_mixing), Verdict::passed);
}

/// Keeps a count outside LibTorch's optimizer state.
struct Decaying : torch::optim::SGD {
  using SGD::SGD;
  Tensor step(LossClosure closure) override {
    param_groups()[0].options().set_lr(0.1 / ++steps);
    return SGD::step(std::move(closure));
  }
  int steps = 0;
};

TEST(NoTrace, OptimizersThatTheModuleKeepsAreLeftAsTheyWere) {
  for (const int variant : {0, 1, 2, 3}) {
    const bool manual = variant % 2 == 1;
    const auto weights_after = [&](fulgur::Verify level) {
      Model model({.automatic_optimization = !manual});
      std::shared_ptr<torch::optim::Optimizer> kept =
          std::make_shared<Decaying>(model.parameters(), 0.1);
      if (variant < 2) kept = std::make_shared<torch::optim::Adam>(model.parameters(), 0.1);
      model.configure = [&](fulgur::Optimizers& optimizers) { optimizers.add(kept); };
      model.training = [&](const fulgur::Batch& batch, fulgur::Step& step) -> fulgur::Output {
        if (!manual) return model.loss(batch);
        kept->zero_grad();
        step.backward(model.loss(batch));
        kept->step();
        return {};
      };
      // The second fit finds the optimizer in the middle of its work.
      for (int fits = 0; fits < 2; ++fits) {
        fulgur::Trainer(checking(level)).fit(model, regression_loader(16, {.batch_size = 8}));
      }
      return weights_of(model);
    };
    EXPECT_TRUE(weights_after(fulgur::Verify::strict).equal(weights_after(fulgur::Verify::off)))
        << variant;
  }
}

TEST(NoTrace, AStepThatAsksForTheRunFolderCreatesNone) {
  const support::TempDir root;
  Model model;
  std::filesystem::path given;
  model.training = [&](const fulgur::Batch& batch, fulgur::Step& step) {
    if (step.verifying()) given = step.run_dir();
    return model.loss(batch);
  };
  fulgur::Trainer(
      checking(fulgur::Verify::strict, {.default_root_dir = root.path(), .max_steps = 1}))
      .fit(model, regression_loader(16, {.batch_size = 8}));
  EXPECT_FALSE(given.empty());
  EXPECT_FALSE(std::filesystem::exists(given));
  EXPECT_TRUE(std::filesystem::is_empty(root.path()));
}

TEST(NoTrace, AModuleThatIsNotVerifiableIsNeverCalled) {
  const support::Messages messages;
  zoo::Net net({.verifiable = false});
  net.classify(zoo::features(), 3, net.mlp(6, 3));
  EXPECT_EQ(fulgur::verify(net, net.data).verdict(Check::overfit), Verdict::inconclusive);
  fulgur::Trainer(checking(fulgur::Verify::strict,
                           {.fast_dev_run = fulgur::FastDevRun::before_fit, .max_steps = 1}))
      .fit(net, fulgur::DataLoader(fulgur::TensorDataset(net.data), {.batch_size = 8}));
  EXPECT_EQ(net.calls, 1);
}

TEST(NoTrace, InAStateThatStartsEmpty) {
  struct Remembering : support::Model {
    void save_state(fulgur::State& state) const override {
      if (steps > 0) state.set("steps", steps);
    }
    void load_state(const fulgur::State& state) override {
      steps = state.empty() ? 0 : state.get<int>("steps");
    }
    int steps = 0;
  } model;
  model.training = [&](const fulgur::Batch& batch, fulgur::Step&) {
    ++model.steps;
    return model.loss(batch);
  };
  fulgur::TrainerOptions options = support::quiet({.max_steps = 2});
  options.verify = fulgur::Verify::strict;
  fulgur::Trainer(options).fit(model, support::regression_loader(16, {.batch_size = 8}));
  EXPECT_EQ(model.steps, 2);
}

}  // namespace
