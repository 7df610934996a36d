#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <ATen/autocast_mode.h>
#include <gtest/gtest.h>
#include <torch/torch.h>

#include <thread>

#include "replay/guard/autograd_hooks.h"
#include "replay/guard/guard.h"
#include "support/property.h"

namespace {

namespace replay = fulgur::detail::replay;
namespace kernels = fulgur::detail::kernels;
using torch::Tensor;
using Tensors = std::vector<Tensor>;

/// The first is recorded, two are traced, one proves the fusions, and the others work ahead.
constexpr int steps = 10;
constexpr int steps_ahead = steps - 4;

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
    return Tensors{other, y.view({8, -1, 26}).tanh()};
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

TEST_F(WorkAhead, IsNotUsedWhereEachStepWritesThroughAPointerForReading) {
  const Forward forward = [&](const Tensor& x, int) {
    const Tensor y = convolve(x);
    static_cast<float*>(y.storage().data_ptr().get())[5] = 3;
    return Tensors{y.relu()};
  };
  EXPECT_EQ(calls_served(forward), 0);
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

TEST_F(WorkAhead, NeedsLittleMoreMemoryThanSeparateCalls) {
  const torch::NoGradGuard evaluation;
  const auto chain = [&](bool keeps_results) -> Forward {
    return [&, keeps_results](const Tensor& x, int) {
      Tensors made{convolve(x)};
      for (int i = 0; i < 6; ++i) {
        Tensor next = made.back().tanh();
        if (!keeps_results) made.clear();
        made.push_back(std::move(next));
      }
      return made;
    };
  };
  // Without gradients, a call is recorded when it comes for the second time.
  EXPECT_EQ(calls_served(chain(true)), 6 * (steps_ahead - 1));
  // Separate calls hold two results at a time, and so may the convolution.
  EXPECT_EQ(calls_served(chain(false)), steps_ahead - 1);
}

TEST_F(WorkAhead, MayUseTheMemoryThatTheBackwardPassWillNeed) {
  const Forward forward = [&](const Tensor& x, int) {
    Tensor y = convolve(x);
    y = y.relu();
    return Tensors{torch::max_pool2d(y, 3, 1, 1)};
  };
  EXPECT_EQ(calls_served(forward), 2 * steps_ahead);
  const torch::NoGradGuard evaluation;
  EXPECT_EQ(calls_served(forward), steps_ahead - 1);
}

using In = const Tensor&;
using Operation = std::function<Tensor(In a, In b)>;

/// What may come after a call, and what may come in between.
const std::vector<Operation>& operations() {
  static const std::vector<Operation> all{
      [](In a, In) { return a.relu(); },
      [](In a, In) { return a.tanh(); },
      [](In a, In) { return a.square(); },
      [](In a, In) { return a * 0.75; },
      [](In a, In) { return a + 1e-35; },
      [](In a, In b) { return a + b; },
      [](In a, In b) { return a * b.sigmoid(); },
      [](In a, In b) { return a + b[0]; },
      [](In a, In b) { return a + b[1]; },
      [](In a, In b) { return a + b.transpose(2, 3); },
      [](In a, In b) { return a * (b > 0); },
      [](In a, In b) { return torch::where(a > b, a, b); },
      [](In a, In b) { return torch::ones_like(a) - b; },
      [](In a, In b) { return (a.flatten(1) + b.flatten(1)).view_as(a); },
      [](In a, In) { return a.to(torch::kBFloat16).to(torch::kFloat); },
      [](In a, In) { return a.contiguous(); },
      [](In a, In) { return a.contiguous(at::MemoryFormat::ChannelsLast); },
      [](In a, In b) { return torch::linear(a, b[0][0], b[0][0][0]); },
      [](In a, In) { return torch::group_norm(a, 4); },
      [](In a, In) { return torch::max_pool2d(a, 3, 1, 1); },
      [](In a, In) { return torch::dropout(a, 0.25, true); },
      [](In a, In b) {
        a.variable_data().add_(b.tanh().variable_data());
        return a;
      },
      [](In a, In b) {
        a.variable_data().narrow(0, 0, 2).sub_(b.variable_data().narrow(0, 2, 2));
        return a;
      },
      [](In a, In) {
        a.variable_data()[1].neg_();
        return a;
      },
      [](In a, In b) {
        if (b.requires_grad()) b.mean().backward({}, /*retain_graph=*/true);
        return a;
      }};
  return all;
}

TEST_F(WorkAhead, KeepsTheBitsOfRandomSteps) {
  using support::between;
  std::vector<Operation> kinds = operations();
  kinds.insert(kinds.end(), 3, [&](In a, In) { return convolve(a); });
  kinds.insert(kinds.end(), 2, [&](In a, In) { return normalize(a); });
  struct Place {
    int64_t kind;
    /// The kind in the last step but one.
    int64_t late_kind;
    int64_t a;
    int64_t b;
  };
  int64_t served = 0;
  EXPECT_TRUE(rc::check([&] {
    std::vector<Place> places;
    for (const int64_t length = between(2, 7); std::ssize(places) < length;) {
      const int64_t newest = std::ssize(places);
      const int64_t kind = between(0, std::ssize(kinds) - 1);
      const Place& place = places.emplace_back(
          Place{.kind = kind,
                .late_kind = between(0, 3) > 0 ? kind : between(0, std::ssize(kinds) - 1),
                .a = between(0, 3) > 0 ? newest : between(0, newest),
                .b = between(0, newest)});
      RC_LOG() << kind << "/" << place.late_kind << "(" << place.a << ", " << place.b << ") ";
    }
    // With the larger side, a mask is a large result too.
    const int64_t side = between(0, 7) == 0 ? 66 : 34;
    const Tensor images = torch::randn({4, 16, side, side});
    const auto format =
        support::maybe() ? at::MemoryFormat::ChannelsLast : at::MemoryFormat::Contiguous;
    const at::AutoGradMode grad_mode(support::maybe());
    const bool autocasts = between(0, 5) == 0;
    at::set_num_threads(between(0, 3) == 0 ? 2 : 1);
    served += calls_served([&](In, int step) {
      Tensors made{convolve(images.contiguous(format) * (step + 2))};
      at::autocast::set_autocast_enabled(at::kCPU, autocasts);
      for (const auto& [kind, late_kind, a, b] : places)
        made.push_back(kinds[step == steps - 2 ? late_kind : kind](made[a], made[b]));
      at::autocast::set_autocast_enabled(at::kCPU, false);
      at::autocast::clear_cache();
      for (Tensor& tensor : made) tensor = tensor.to(torch::kFloat);
      return made;
    });
    RC_ASSERT_FALSE(HasFailure());
  }));
  EXPECT_GT(served, 0);
}

}  // namespace
