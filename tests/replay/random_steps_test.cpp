#include "replay/random_step.h"
#include "support/property.h"

namespace {

using support::between;
using support::maybe;
using twins::Kind;
using twins::Net;
using twins::Tensor;

constexpr uint64_t always = ~uint64_t{0};

/// One part of a step, which reads two of the activations before it.
struct Place {
  const Kind* kind;
  size_t a;
  size_t b;
  uint64_t calls = always;  ///< A bit for each call of the step in which it runs.
};

enum class Optimization { automatic, two_optimizers, manual, manual_by_hand };

void add_two_optimizers(Net& net) {
  net.configure = [&net](fulgur::Optimizers& optimizers) {
    const std::vector<Tensor> all = net.parameters();
    const auto middle = all.begin() + 2;
    optimizers.add<torch::optim::AdamW>(std::vector(all.begin(), middle), 0.01);
    optimizers.add<torch::optim::SGD>(std::vector(middle, all.end()),
                                      torch::optim::SGDOptions(0.01).momentum(0.9));
  };
}

void optimize(Optimization how, const Tensor& loss, const Tensor& penalty, fulgur::Step& step) {
  if (how == Optimization::manual) {
    step.backward(penalty, {.optimizer = 0, .retain_graph = true});
    step.backward(loss, {.optimizer = 1});
    step.optimizer_step(0);
    step.optimizer_step(1);
  } else if (how == Optimization::manual_by_hand) {
    (loss + penalty).backward();
    step.optimizer_step();
  }
}

twins::Setup setup_of(const std::vector<Place>& places,
                      Optimization how = Optimization::automatic) {
  const auto build = [=](Net& net) {
    torch::nn::Linear first = net.linear();
    std::vector<twins::Part> parts;
    parts.reserve(places.size());
    for (const Place& place : places) parts.push_back(place.kind->make(net));
    torch::nn::Linear last = net.linear();
    if (how == Optimization::two_optimizers || how == Optimization::manual) add_two_optimizers(net);

    auto forward = [=, &net](const Tensor& x, const Tensor& y) mutable {
      const double number = 0.1 + (static_cast<double>(net.calls * 37 % 64) / 80);
      std::vector<Tensor> activations{x, first(x)};
      for (size_t i = 0; i < places.size(); ++i) {
        const Place& place = places[i];
        activations.push_back(((place.calls >> (net.calls % 64)) & 1U) == 0
                                  ? activations[place.a]
                                  : parts[i]({.net = net,
                                              .a = activations[place.a],
                                              .b = activations[place.b],
                                              .labels = y,
                                              .number = number}));
      }
      return std::pair(torch::cross_entropy_loss(last(activations.back() + activations[1]), y),
                       activations[1].square().mean());
    };
    net.loss = [=](const Tensor& x, const Tensor& y, fulgur::Step& step) mutable {
      auto [loss, penalty] = forward(x, y);
      optimize(how, loss, penalty, step);
      return loss;
    };
    net.validation = [=](const Tensor& x, const Tensor& y, fulgur::Step& /*step*/) mutable {
      return forward(x, y).first;
    };
  };
  return {.build = build, .manual = how >= Optimization::manual};
}

template <class T>
const T& one_of(const std::vector<T>& choices) {
  return choices[between(0, std::ssize(choices) - 1)];
}

/// Deviations come late and seldom, so that they meet steps that are being replayed.
uint64_t some_calls() {
  uint64_t calls = 0;
  for (int64_t left = between(1, 5); left > 0; --left) calls |= uint64_t{1} << between(3, 23);
  return calls;
}

}  // namespace

TEST(RandomSteps, EachOperatorIsReplayed) {
  for (const Kind& kind : twins::replayable_kinds()) {
    SCOPED_TRACE(kind.name);
    const twins::Outcome outcome = twins::expect_same_bits(
        setup_of({{.kind = &kind, .a = 1, .b = 0}, {.kind = &kind, .a = 2, .b = 1}}));
    EXPECT_EQ(outcome.error, "");
    // One step records the calls, and the next the backward pass.
    EXPECT_EQ(outcome.training.replayed_steps, 22) << outcome.training.to_string();
    EXPECT_GE(outcome.validation.replayed_steps, 22) << outcome.validation.to_string();
  }
}

TEST(RandomSteps, EachOperatorAndDeviationKeepsTheBitsUnderAutocast) {
  for (const auto* kinds : {&twins::replayable_kinds(), &twins::deviations()}) {
    for (const Kind& kind : *kinds) {
      SCOPED_TRACE(kind.name);
      twins::Setup setup = setup_of({{.kind = &kind, .a = 1, .b = 0, .calls = 0b1100'1111'0000},
                                     {.kind = &kind, .a = 2, .b = 1, .calls = 0b1000'0000'0000}});
      setup.options.max_epochs = 2;
      setup.options.precision = fulgur::Precision::bf16_mixed;
      twins::expect_same_bits(setup);
    }
  }
}

TEST(RandomSteps, EachDeviationKeepsTheBits) {
  const Kind& batch_norm = *std::ranges::find(twins::replayable_kinds(), "batch norm", &Kind::name);
  const Kind& dropout = *std::ranges::find(twins::replayable_kinds(), "dropout", &Kind::name);
  for (const Kind& kind : twins::deviations()) {
    for (const uint64_t calls : {always, uint64_t{0b0011'1111'1100'0010'0010'0000}}) {
      SCOPED_TRACE(kind.name + (calls == always ? ", always" : ", at times"));
      const twins::Outcome outcome =
          twins::expect_same_bits(setup_of({{.kind = &batch_norm, .a = 1, .b = 1},
                                            {.kind = &dropout, .a = 2, .b = 2},
                                            {.kind = &kind, .a = 3, .b = 1, .calls = calls}}));
      EXPECT_EQ(outcome.error, "");
      if (calls != always) EXPECT_GE(outcome.training.replayed_steps, 6);
    }
  }
}

TEST(RandomSteps, HaveTheSameBitsWithAndWithoutReplay) {
  int64_t steps = 0;
  int64_t replayed = 0;
  EXPECT_TRUE(rc::check([&] {
    std::vector<Place> places;
    std::string names;
    for (int64_t length = between(1, 9); std::ssize(places) < length;) {
      const bool deviates = between(0, 3) == 0;
      const int64_t newest = std::ssize(places) + 1;
      places.push_back({.kind = &one_of(deviates ? twins::deviations() : twins::replayable_kinds()),
                        .a = static_cast<size_t>(maybe() ? newest : between(0, newest)),
                        .b = static_cast<size_t>(between(0, newest)),
                        .calls = deviates && between(0, 3) > 0 ? some_calls() : always});
      names +=
          fmt::format("{}({}, {}) ", places.back().kind->name, places.back().a, places.back().b);
    }
    const auto how = static_cast<Optimization>(between(0, 3));
    twins::Setup setup = setup_of(places, how);
    setup.samples += between(0, 1) * 3;
    if (!setup.manual) setup.options.accumulate_grad_batches = between(1, 3);
    if (maybe()) setup.options.gradient_clip_val = 0.5;
    setup.options.fused_optimizers = between(0, 4) > 0;
    RC_LOG() << names << "under optimization " << static_cast<int>(how);

    const twins::Outcome outcome = twins::fit(setup, true);
    RC_ASSERT(twins::difference(twins::fit(setup, false), outcome) == "");
    steps += outcome.training.steps;
    replayed += outcome.training.replayed_steps;
  }));
  EXPECT_GT(2 * replayed, steps);
}
