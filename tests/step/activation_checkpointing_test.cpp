#include "fulgur/step/activation_checkpointing.h"

#include <ATen/CPUGeneratorImpl.h>

#include "support/checked.h"
#include "support/models.h"
#include "support/support.h"

namespace {

using namespace fulgur;
using namespace support;
using torch::Tensor;
namespace nn = torch::nn;

/// Has dropout, attention, and batch norm with a cumulative average, which reads its counter.
struct Block : nn::Module {
  Tensor forward(const Tensor& x) {
    const Tensor hidden = norm(up(x).transpose(1, 2)).transpose(1, 2).relu_();
    const Tensor mixed = torch::scaled_dot_product_attention(hidden, hidden, hidden);
    return x + dropout(down(torch::gelu(mixed)));
  }

  nn::Linear up = register_module("up", nn::Linear(8, 16));
  nn::BatchNorm1d norm =
      register_module("norm", nn::BatchNorm1d(nn::BatchNormOptions(16).momentum(std::nullopt)));
  nn::Linear down = register_module("down", nn::Linear(16, 8));
  nn::Dropout dropout = register_module("dropout", nn::Dropout(0.2));
};

enum class Layout { plain, each_block, nested };

struct Network : Model {
  Network(Layout how, bool automatic) : Model({.automatic_optimization = automatic}), layout(how) {
    // So the first block's input requires no gradient.
    for (const Tensor& parameter : first->parameters()) parameter.requires_grad_(false);
    configure = [this](Optimizers& all) { all.add<torch::optim::SGD>(parameters(), 0.01); };
    training = [this, automatic](const Batch& batch, Step& step) {
      const Tensor value = loss_of(batch);
      if (!automatic) {
        step.backward(value, {.retain_graph = true});
        step.backward(value);
        step.optimizer_step();
      }
      return value;
    };
    evaluation = [this](const Batch& batch, Step&) { return loss_of(batch); };
  }

  Tensor run_blocks(Tensor x) const {
    for (const auto& block : {lower, upper, lower})
      x = layout == Layout::plain ? block->forward(x) : checkpoint_activations(block, x);
    return x;
  }

  Tensor loss_of(const Batch& batch) {
    auto [x, y] = batch.tensors<2>();
    const Tensor tokens = first(x.unsqueeze(1) * torch::arange(1, 4).view({1, 3, 1}));
    // Replay defers this tensor's graph, which is then first needed inside the function.
    const Tensor offset = second->weight.tanh();
    const auto body = [this, offset](const Tensor& in) { return run_blocks(in) + offset; };
    const Tensor out =
        layout == Layout::nested ? checkpoint_activations(body, tokens) : body(tokens);
    return torch::mse_loss(second(out.mean(1)), y);
  }

  Layout layout;
  std::shared_ptr<Block> lower = register_module("lower", std::make_shared<Block>());
  std::shared_ptr<Block> upper = register_module("upper", std::make_shared<Block>());
};

TEST(ActivationCheckpointing, ChangesNoBitOfAFit) {
  const std::vector<TrainerOptions> cases = {{.verify = Verify::strict},
                                             {.accumulate_grad_batches = 2, .replay = false},
                                             {.fused_optimizers = false},
                                             {.precision = Precision::bf16_mixed},
                                             {.precision = Precision::float16_mixed}};
  for (TrainerOptions options : cases) {
    options.max_epochs = 2;
    for (const bool automatic : {true, false}) {
      if (!automatic) options.accumulate_grad_batches = 1;
      const auto train = [&](Layout layout) {
        const Messages messages;
        seed_everything(5);
        Network network(layout, automatic);
        const DataLoader loader = regression_loader(32, {.batch_size = 8});
        Trainer(checked(options)).fit(network, loader, loader);
        EXPECT_EQ(network.upper->norm->num_batches_tracked.item<int64_t>(), 8);
        return std::tuple(values_of(weights_of(network)), torch::rand({}).item<double>(),
                          messages.warnings());
      };
      const auto expected = train(Layout::plain);
      EXPECT_EQ(train(Layout::each_block), expected);
      EXPECT_EQ(train(Layout::nested), expected);
    }
  }
}

TEST(ActivationCheckpointing, ChangesNoBitWithLoraBetweenReplayedSteps) {
  const auto train = [](bool checkpoints) {
    seed_everything(5);
    Network network(Layout::plain, true);
    // A cumulative average would keep every step from being replayed.
    for (const auto& block : {network.lower, network.upper}) block->norm->options.momentum(0.1);
    add_lora(network, {.dropout = 0.2, .rank = 2, .targets = {"*.up", "*.down"}});
    network.training = [&](const Batch& batch, Step& step) {
      network.layout = checkpoints && step.global_step() % 7 == 5 ? Layout::nested : Layout::plain;
      return network.loss_of(batch);
    };
    Trainer trainer(checked({.max_epochs = 5}));
    trainer.fit(network, regression_loader(32, {.batch_size = 8}));
    EXPECT_GT(trainer.replay_report().replayed_steps, 0);
    return values_of(weights_of(network));
  };
  EXPECT_EQ(train(true), train(false));
}

TEST(ActivationCheckpointing, GetsTheSameVerdictsAndIsNamedInTheReplayReport) {
  const auto report_of = [](Layout layout) {
    seed_everything(5);
    Network network(layout, true);
    return verify(network, list({torch::randn({8, 4}), torch::randn({8, 1})})).to_string();
  };
  EXPECT_EQ(report_of(Layout::nested), report_of(Layout::plain));

  const Messages silenced;
  Network network(Layout::each_block, true);
  Trainer trainer(checked({.max_epochs = 3}));
  const DataLoader loader = regression_loader(32, {.batch_size = 8});
  trainer.fit(network, loader, loader);
  EXPECT_THAT(trainer.replay_report().obstacles.at(0).cause, Mentions("checkpoint_activations"));
  EXPECT_GT(trainer.replay_report(Stage::validate).replayed_steps, 0);
}

/// Expects the same gradient, and the same next random number, with and without checkpointing.
template <class Function, class Loss>
void expect_same_gradient(const Function& function, const Loss& loss_of) {
  const auto gradient = [&](bool checkpointed) {
    torch::manual_seed(1);
    const Tensor leaf = torch::randn({4, 4}).requires_grad_();
    const Tensor x = leaf * 2;
    loss_of(checkpointed ? checkpoint_activations(function, x) : function(x), leaf).backward();
    return values_of(torch::cat({leaf.grad().flatten(), torch::rand({1})}));
  };
  EXPECT_EQ(gradient(true), gradient(false));
}

Tensor total(const Tensor& output, const Tensor& /*leaf*/) { return output.sum(); }

TEST(ActivationCheckpointing, TakesSeveralOutputsOfWhichSomeGoUnused) {
  expect_same_gradient(
      [](const Tensor& x) { return std::tuple(x.sin().exp(), x.argmax(), x.tanh(), x, 3); },
      [](const auto& out, const Tensor&) {
        return std::get<0>(out).sum() * std::get<3>(out).sum() * std::get<4>(out);
      });
}

TEST(ActivationCheckpointing, TakesSecondDerivativesInsideAndOutside) {
  const auto slope = [](const Tensor& y, const Tensor& x) {
    return torch::autograd::grad({y.sum()}, {x}, {}, std::nullopt, /*create_graph=*/true)[0];
  };
  const auto noisy = [](const Tensor& x) { return torch::dropout(x.sin(), 0.5, true).exp(); };
  expect_same_gradient(noisy, [=](const Tensor& y, const Tensor& x) { return slope(y, x).norm(); });
  expect_same_gradient([=](const Tensor& x) { return slope(noisy(x), x).tanh(); }, total);
  expect_same_gradient(
      [=](const Tensor& x) { return slope(checkpoint_activations(noisy, x), x).tanh(); }, total);
}

struct Cube : torch::autograd::Function<Cube> {
  static Tensor forward(torch::autograd::AutogradContext* context, const Tensor& x) {
    context->save_for_backward({x});
    return x * x * x;
  }
  static torch::autograd::tensor_list backward(torch::autograd::AutogradContext* context,
                                               const torch::autograd::tensor_list& gradients) {
    return {3 * context->get_saved_variables()[0] * context->get_saved_variables()[0] *
            gradients[0]};
  }
};

TEST(ActivationCheckpointing, TakesCustomFunctionsAndWritesToItsInput) {
  expect_same_gradient([](const Tensor& x) { return Cube::apply(x.cos()); }, total);
  const auto in_place = [](const Tensor& x) { return x.add_(1).mul_(2).sin(); };
  expect_same_gradient(in_place, total);
  expect_same_gradient(
      [=](const Tensor& x) { return checkpoint_activations(in_place, x.exp() + 1); }, total);
}

TEST(ActivationCheckpointing, RepeatsWhatItReadFromBuffersAndGeneratorsButAdvancesThemOnce) {
  const auto run = [](bool checkpointed) {
    at::Generator generator = at::detail::createCPUGenerator(7);
    const Tensor buffer = torch::ones({3});
    const auto function = [=](const Tensor& x) {
      buffer.slice(0, 1).mul_(1.5);
      return (x * torch::cat({buffer}) * torch::rand({3}, generator)).sin();
    };
    const Tensor leaf = torch::ones({3}).requires_grad_();
    Tensor x = leaf;
    for (int i = 0; i < 2; ++i)
      x = checkpointed ? checkpoint_activations(function, x) : function(x);
    x.sum().backward();
    return values_of(torch::cat({leaf.grad(), buffer, torch::rand({1}, generator)}));
  };
  EXPECT_EQ(run(true), run(false));
}

TEST(ActivationCheckpointing, PassesOtherArgumentsAndRepeatedOrUndefinedTensorsOn) {
  const Tensor x = torch::ones({2}).requires_grad_();
  const auto function = [](const Tensor& a, double factor, const Tensor& b, const Tensor& mask) {
    EXPECT_TRUE(a.is_same(b));
    EXPECT_FALSE(mask.defined());
    return (a * b * factor).sum();
  };
  checkpoint_activations(function, x, 1.5, x, Tensor()).backward();
  EXPECT_THAT(values_of(x.grad()), testing::ElementsAre(3, 3));

  nn::Sequential layers(nn::Linear(2, 2), nn::Tanh());
  EXPECT_TRUE(checkpoint_activations(layers, x).equal(layers->forward(x)));
}

TEST(ActivationCheckpointing, KeepsNoActivationAndComputesEachOnceInABackwardPass) {
  std::vector<c10::weak_intrusive_ptr<c10::StorageImpl>> activations;
  const auto alive = [&] {
    return std::ranges::count_if(activations, [](const auto& one) { return !one.expired(); });
  };
  const auto inner = [&](const Tensor& x) {
    activations.push_back(x.storage().getWeakStorageImpl());
    return x.sin().cos();
  };
  const auto outer = [&](const Tensor& x) { return checkpoint_activations(inner, x.exp()).exp(); };
  const Tensor x = torch::ones({3}).requires_grad_();
  const Tensor loss = checkpoint_activations(outer, x).sum();
  EXPECT_EQ(alive(), 0);
  for (const bool retain_graph : {true, false}) {
    activations.clear();
    loss.backward({}, retain_graph);
    EXPECT_EQ(activations.size(), 2) << "once for each level";
    EXPECT_EQ(alive(), 0);
  }

  activations.clear();
  const torch::NoGradGuard no_grad;
  EXPECT_FALSE(checkpoint_activations(outer, x).requires_grad());
  EXPECT_EQ(activations.size(), 1);
}

TEST(ActivationCheckpointing, RefusesWeightsThatAnOptimizerHasSteppedSinceTheForwardPass) {
  for (const bool fused : {true, false}) {
    Model model({.automatic_optimization = false});
    model.training = [&](const Batch& batch, Step& step) {
      const auto loss = [&model](const Batch& own) { return model.loss(own); };
      const Tensor stale = checkpoint_activations(loss, batch);
      step.backward(loss(batch));
      step.optimizer_step();
      step.backward(stale);
      return Output();
    };
    Trainer trainer(checked({.fused_optimizers = fused, .max_steps = 1}));
    EXPECT_THAT(error_of([&] { trainer.fit(model, regression_loader(4, {.batch_size = 4})); }),
                Mentions("changed in place", "optimizer's step"));
  }
}

TEST(ActivationCheckpointing, RefusesWhatItCannotComputeAgain) {
  const Tensor x = torch::ones({3}).requires_grad_();
  const Tensor shift = torch::zeros({3});
  Tensor loss =
      checkpoint_activations([=](const Tensor& in) { return (in + shift).sin().sum(); }, x);
  shift.add_(1);
  EXPECT_THAT(error_of([&] { loss.backward(); }), Mentions("Float[3]", "changed in place"));

  loss = checkpoint_activations([](const Tensor& in) { return in.exp().add_(1).sum(); }, x);
  EXPECT_THAT(error_of([&] { loss.backward(); }), Mentions("backward pass needs was changed"));

  nn::Sequential layers(nn::Dropout(0.5), nn::Tanh());
  loss = checkpoint_activations(layers, x).sum();
  layers->eval();
  EXPECT_THAT(error_of([&] { loss.backward(); }), Mentions("called the function again", "train()"));

  // An exception leaves nothing switched on.
  const auto throwing = [](const Tensor&) -> Tensor { throw std::runtime_error("mine"); };
  EXPECT_THROW(checkpoint_activations(throwing, x), std::runtime_error);
  expect_same_gradient([](const Tensor& in) { return in.sin(); }, total);
}

}  // namespace
