#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <gtest/gtest.h>
#include <torch/torch.h>

#include <thread>

#include "replay/guard/autograd_hooks.h"
#include "replay/guard/guard.h"

namespace {

namespace replay = fulgur::detail::replay;
namespace kernels = fulgur::detail::kernels;
using torch::Tensor;
using Tensors = std::vector<Tensor>;

/// The first is recorded, the next two are traced, and the others work ahead.
constexpr int steps = 10;
constexpr int steps_ahead = steps - 3;

/// Gives the tensors to compare, of which the last is differentiated if it can be.
using Forward = std::function<Tensors(const Tensor& x, int step)>;

class WorkAhead : public testing::Test {
 protected:
  void SetUp() override {
    if (!kernels::available() || !replay::WriteWatch::is_supported) GTEST_SKIP();
    ASSERT_TRUE(replay::can_intercept() && replay::hook_into_autograd());
    at::set_num_threads(2);
    torch::manual_seed(0);
    weight_ = torch::randn({16, 16, 3, 3}).requires_grad_();
    gain_ = torch::randn({16}).requires_grad_();
  }
  void TearDown() override { at::set_num_threads(threads_); }

  Tensor convolve(const Tensor& x) const { return torch::conv2d(x, weight_, {}, 1, 1); }
  Tensor normalize(const Tensor& x) const {
    return torch::batch_norm(x, gain_, {}, {}, {}, true, 0.1, 1e-5, false);
  }

  /// Checks that replay keeps all bits, and gives the calls whose work an earlier one did.
  int64_t calls_served(const Forward& forward,
                       at::MemoryFormat format = at::MemoryFormat::ChannelsLast) {
    replay::Guard guard;
    const Tensors expected = run(forward, format, nullptr);
    const Tensors replayed = run(forward, format, &guard);
    EXPECT_EQ(replayed.size(), expected.size());
    const auto bits = [](const Tensor& tensor) { return tensor.detach().view(torch::kInt); };
    for (size_t i = 0; i < std::min(replayed.size(), expected.size()); ++i)
      EXPECT_TRUE(bits(replayed[i]).equal(bits(expected[i]))) << "tensor " << i;
    return guard.work_ahead().calls_served();
  }

 private:
  Tensors run(const Forward& forward, at::MemoryFormat format, replay::Guard* guard) {
    torch::manual_seed(1);
    const kernels::Scope own_kernels(true);
    Tensors seen;
    for (int step = 0; step < steps; ++step) {
      const Tensor x = torch::randn({8, 16, 24, 26}).contiguous(format);
      {
        const replay::Interception interception(guard);
        std::ranges::copy(forward(x, step), std::back_inserter(seen));
        if (seen.back().requires_grad()) seen.back().sin().mean().backward();
      }
      if (guard) guard->end_step();
      for (const Tensor& parameter : {weight_, gain_}) {
        if (parameter.grad().defined()) seen.push_back(std::move(parameter.mutable_grad()));
      }
    }
    return seen;
  }

  int threads_ = at::get_num_threads();
  Tensor weight_;
  Tensor gain_;
};

TEST_F(WorkAhead, AConvolutionTakesItsActivationAndPooling) {
  const Forward forward = [&](const Tensor& x, int) {
    const Tensor y = convolve(x);
    const Tensor z = y.relu();
    return Tensors{y, z, torch::max_pool2d(z, 2)};
  };
  EXPECT_EQ(calls_served(forward), 2 * steps_ahead);
  EXPECT_EQ(calls_served(forward, at::MemoryFormat::Contiguous), 2 * steps_ahead);
  const torch::NoGradGuard evaluation;
  EXPECT_GT(calls_served(forward), 0);
}

TEST_F(WorkAhead, ANormTakesTheResidualSumAndTheActivation) {
  const Forward forward = [&](const Tensor& x, int) {
    const Tensor h = convolve(x);
    return Tensors{torch::silu(normalize(convolve(h)) + h)};
  };
  EXPECT_EQ(calls_served(forward), 2 * steps_ahead);
}

TEST_F(WorkAhead, ViewsAndSmallWorkMayComeBetween) {
  const Forward forward = [&](const Tensor& x, int) {
    const Tensor y = convolve(x);
    const Tensor other = torch::ones(3) + 1;
    return Tensors{other, y.view({8, 16 * 24, 26}).tanh()};
  };
  EXPECT_EQ(calls_served(forward, at::MemoryFormat::Contiguous), steps_ahead);
}

TEST_F(WorkAhead, AWriteInBetweenIsSeen) {
  const std::vector<std::function<void(const Tensor&)>> writes{
      [](const Tensor& y) { y.data_ptr<float>()[5] = 3; },
      [](const Tensor& y) { static_cast<float*>(y.data_ptr())[5] = 3; },
      [](const Tensor& y) { y.accessor<float, 4>()[1][2][3][4] = 3; },
      [](const Tensor& y) { static_cast<float*>(y.storage().mutable_data())[5] = 3; },
      [](const Tensor& y) { y.variable_data().neg_(); },
      [](const Tensor& y) { y.variable_data()[2].sin_(); },
      [](const Tensor& y) {
        Tensor alias = y.variable_data();
        torch::neg_out(alias, torch::ones(y.sizes()));
      },
      [](const Tensor& y) { std::thread([&] { y.variable_data().fill_(3); }).join(); },
      [](const Tensor& y) { y.set_data(torch::ones_like(y.variable_data())); }};
  for (size_t i = 0; i < writes.size(); ++i) {
    for (const size_t written : {0, 1, 2}) {
      SCOPED_TRACE(testing::Message() << "write " << i << " to tensor " << written);
      const Forward forward = [&](const Tensor& x, int step) {
        const torch::NoGradGuard no_grad;
        Tensors made{convolve(x)};
        made.push_back(normalize(made[0]));
        if (step == steps - 2 && written < 2) writes[i](made[written]);
        made.push_back(made[1] + made[0]);
        if (step == steps - 2 && written == 2) writes[i](made[2]);
        made.push_back(made[2].relu());
        return made;
      };
      EXPECT_GT(calls_served(forward), 0);
    }
  }
}

TEST_F(WorkAhead, AWriteThroughAnOlderPointerIsSeen) {
  const Forward forward = [&](const Tensor& x, int step) {
    const Tensor h = convolve(x);
    float* const first = step == steps - 1 ? h.data_ptr<float>() : nullptr;
    const Tensor y = convolve(x);
    if (first) *first = 3;
    return Tensors{y + h};
  };
  EXPECT_EQ(calls_served(forward), steps_ahead - 1);
}

TEST_F(WorkAhead, AnotherCallOrOperandMayComeInstead) {
  const Forward forward = [&](const Tensor& x, int step) {
    const Tensor a = convolve(x);
    const Tensor b = convolve(a);
    const Tensor c = convolve(b);
    return Tensors{step == 5 ? c + a : step == 7 ? c - b : c + b};
  };
  EXPECT_EQ(calls_served(forward), steps_ahead - 2);
}

TEST_F(WorkAhead, AChangeOfTheFloatingPointModeIsSeen) {
  const Forward forward = [&](const Tensor& x, int step) {
    const Tensor y = convolve(x) * 1e-22;
    const Tensor z = y.relu();
    if (step == steps - 1) at::Context::setFlushDenormal(true);
    const Tensor denormal = z * y;
    at::Context::setFlushDenormal(false);
    return Tensors{denormal};
  };
  EXPECT_EQ(calls_served(forward), 2 * steps_ahead - 1);
}

TEST_F(WorkAhead, AWatchedResultCanBeClonedLazily) {
  Tensors outputs;
  const Forward forward = [&](const Tensor& x, int step) {
    outputs.push_back(convolve(x));
    const Tensor y = outputs.back();
    if (step == steps - 1) return Tensors{y};
    const Tensor clone = step == steps - 2 ? y._lazy_clone() : y;
    return Tensors{clone, y.relu()};
  };
  EXPECT_EQ(calls_served(forward), steps_ahead - 2);
  EXPECT_TRUE(outputs.back()._lazy_clone().equal(outputs.back()));
}

TEST_F(WorkAhead, IsGivenUpWhereItKeepsFailing) {
  const Forward forward = [&](const Tensor& x, int step) {
    const Tensor y = convolve(x);
    if (step < steps - 2) y.data_ptr<float>()[0] = 1;
    return Tensors{y.relu()};
  };
  EXPECT_EQ(calls_served(forward), 0);
}

}  // namespace
