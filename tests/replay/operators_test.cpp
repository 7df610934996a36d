// Many operators and modules, one at a time, with replay on and off.
#include <gtest/gtest.h>

#include <limits>

#include "replay/operator_cases.h"

namespace twins::operators {
namespace {

constexpr int64_t steps = 12;

enum class Mode { training, late_graph, no_gradients };

/// The first steps are ordinary, so that the record knows nothing of the later special values.
Inputs inputs_of_step(Tensor a, Tensor y, int64_t step) {
  a = a.clone();
  Tensor b = torch::randn_like(a);
  if (step == 4 || step == 7 || step == 9) {  // ties
    a = (a * 2).round() / 2;
    b = (b * 2).round() / 2;
  } else if (step == 5) {
    a.zero_();
    b.zero_();
  } else if (step == 6) {  // repeated indices
    y = y * 0;
  } else if (step == 10) {
    a[1][2] = std::numeric_limits<float>::quiet_NaN();
    b[2][1] = std::numeric_limits<float>::infinity();
  }
  return {a, b, y, step};
}

void observe_error(Net& net, const c10::Error& error) {
  net.observe(torch::tensor(std::vector<uint8_t>(error.msg().begin(), error.msg().end())));
}

void differentiate(Net& net, const Tensor& result, Mode mode) {
  Tensor loss = (result * torch::randn(result.sizes())).sum();
  const int64_t step = net.calls;
  // As in the Trainer's own backward pass.
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::DispatchKey::AutocastCPU);
  if (mode == Mode::late_graph && step > 2 && step % 2 == 1) {
    EXPECT_NE(loss.grad_fn(), nullptr);
  }
  if (mode == Mode::late_graph && step == 8) {
    try {
      const Tensor gradient =
          torch::autograd::grad({loss}, {net.parameters()[0]}, {},
                                /*retain_graph=*/true, /*create_graph=*/true)[0];
      (loss + gradient.square().sum()).backward();
    } catch (const c10::Error& error) {
      observe_error(net, error);  // Not every operator has a second derivative.
    }
  } else {
    loss.backward();
  }
  // The weights never change, so that a NaN stays in its step.
  for (const Tensor& parameter : net.parameters()) {
    net.observe(parameter.grad());
    parameter.mutable_grad().reset();
  }
}

void build(Net& net, const Case& tested, Mode mode) {
  const Tensor of_a = net.weight(torch::ones({batch_size, width}));
  const Tensor of_b = net.weight(torch::ones({batch_size, width}));
  net.loss = [=, &net, compute = tested.make(net)](const Tensor& x, const Tensor& y,
                                                   fulgur::Step& /*step*/) {
    Inputs in = inputs_of_step(x, y, net.calls);
    const torch::AutoGradMode grad_mode(mode != Mode::no_gradients);
    if (mode == Mode::no_gradients) net.eval();
    in.a = in.a * of_a;
    in.b = in.b * of_b;
    Tensor result;
    try {
      result = compute(in);
    } catch (const c10::Error& error) {
      if (in.step < 4) throw;  // Only special values may be refused.
      observe_error(net, error);
      return Tensor();
    }
    net.observe(result);
    net.observe(torch::tensor(result.strides().vec()));
    net.observe(torch::tensor(result._version()));
    if (result.requires_grad()) differentiate(net, result, mode);
    return Tensor();
  };
}

/// Checks every case, and counts those in which at least so many steps were replayed.
int64_t check_cases(Mode mode, int64_t least_replayed_steps) {
  int64_t replayed = 0;
  for (const Case& tested : cases()) {
    SCOPED_TRACE(tested.name);
    const Outcome outcome = expect_same_bits({.build = [&](Net& net) { build(net, tested, mode); },
                                              .options = {.max_epochs = 1},
                                              .samples = steps * batch_size});
    EXPECT_EQ(outcome.error, "");
    if (outcome.training.replayed_steps >= least_replayed_steps) ++replayed;
  }
  return replayed;
}

// Some cases cannot be replayed, and must then run as before. Which ones depends a little on the
// version of LibTorch.

TEST(ReplayedOperators, KeepTheirBitsInTraining) {
  EXPECT_GE(check_cases(Mode::training, steps / 2), 140);
}

TEST(ReplayedOperators, KeepTheirBitsWhenTheStepAsksForItsGraph) {
  EXPECT_GE(check_cases(Mode::late_graph, 1), 140);
}

TEST(ReplayedOperators, KeepTheirBitsWithoutGradients) {
  EXPECT_GE(check_cases(Mode::no_gradients, steps / 2), 165);
}

TEST(ReplayedOperators, KeepTheirBitsAndErrorsUnderAutocast) {
  int64_t replayed = 0;
  for (const Case& tested : cases()) {
    SCOPED_TRACE(tested.name);
    twins::Setup setup{.build = [&](Net& net) { build(net, tested, Mode::late_graph); },
                       .options = {.max_epochs = 1},
                       .samples = steps * batch_size};
    setup.options.precision = fulgur::Precision::bf16_mixed;
    if (expect_same_bits(setup).training.replayed_steps > 0) ++replayed;
  }
  EXPECT_GE(replayed, 130);
}

}  // namespace
}  // namespace twins::operators
