#include "onnx/cases.h"

namespace {

using namespace onnx_cases;
using torch::indexing::Ellipsis;
using torch::indexing::None;
using torch::indexing::Slice;

const Input grid{batch, length}, cube{batch, length, 4};

TEST(OnnxOperators, Arithmetic) {
  expect_agreement({{{grid, {length}},
                     [](Tensor x, Tensor y) -> Tensors {
                       const Tensor p = y.abs() + 0.5;
                       return {x + y,
                               x.sub(y, 2),
                               1 - x,
                               2 / p,
                               torch::rsub(x, 3, 2),
                               x * y,
                               x / p,
                               x.pow(2),
                               p.pow(x.tanh()),
                               torch::pow(2, x),
                               x.div(p, "floor"),
                               x.div(p, "trunc"),
                               x.remainder(-p),
                               x.fmod(p),
                               x.addcmul(x, y, 2),
                               x.addcdiv(x, p),
                               x.lerp(y, 0.3),
                               x.max(y),
                               x.minimum(y),
                               x.atan2(y),
                               x.hypot(y),
                               x.logaddexp(y),
                               x.clamp(-0.5, 0.5),
                               x.clamp_min(0),
                               x.clamp_max(y),
                               x.square()};
                     }},
                    {{grid},
                     [](Tensor x) -> Tensors {
                       const Tensor p = x.abs() + 0.5, unit = x.tanh() * 0.9;
                       return {-x,
                               x.exp(),
                               x.exp2(),
                               x.expm1(),
                               p.log(),
                               p.log2(),
                               p.log10(),
                               p.log1p(),
                               p.sqrt(),
                               p.rsqrt(),
                               p.reciprocal(),
                               x.sin(),
                               x.cos(),
                               unit.tan(),
                               unit.asin(),
                               unit.acos(),
                               x.atan(),
                               x.sinh(),
                               x.cosh(),
                               x.asinh(),
                               (p + 1).acosh(),
                               unit.atanh(),
                               x.erf(),
                               x.erfc(),
                               x.sign(),
                               x.floor(),
                               x.ceil(),
                               x.round(),
                               x.trunc(),
                               x.frac(),
                               x.sigmoid().logit(1e-2),
                               x.log().isnan(),
                               (1 / x.relu()).isinf(),
                               x.log().isfinite(),
                               (x.sqrt() / x.round()).nan_to_num(1, 2)};
                     }},
                    {{tokens(grid, 9), grid}, [](Tensor n, Tensor x) -> Tensors {
                       const Tensor m = n - 4, a = m > 0, b = x <= 0.1;
                       return {m / 2,
                               m.div(3, "floor"),
                               m.div(3, "trunc"),
                               m % 3,
                               m.fmod(3),
                               m * 0.5,
                               m + x,
                               m.abs(),
                               m.relu(),
                               m.clamp(-1, 2),
                               m.pow(2),
                               m == 1,
                               m != 0,
                               m < 0.5,
                               m >= x,
                               a & b,
                               a | b,
                               a ^ b,
                               ~a,
                               a * b,
                               a + b,
                               a == b,
                               m.logical_and(x),
                               m.logical_not(),
                               n & 5,
                               a.to(torch::kFloat),
                               (3 * x).to(torch::kInt),
                               x.to(torch::kDouble) * 2,
                               n.to(torch::kByte).type_as(x) / 255,
                               torch::where(a, x, 0.0),
                               torch::where(a, 1, m),
                               torch::where(a, b, ~b),
                               x.masked_fill(a, 2),
                               torch::one_hot(n, 9)};
                     }}});
}

TEST(OnnxOperators, IntegersKeepAllTheirBits) {
  expect_agreement({{{tokens(grid, 9)}, [](Tensor n) -> Tensors {
                       const Tensor big = (n - 4) * 1'000'000'007, bytes = n.to(torch::kByte);
                       return {big.clamp(-5, 3'000'000'000),
                               big.relu(),
                               torch::hardtanh(big),
                               big.sign(),
                               big.maximum(n),
                               big.minimum(n),
                               big.amax(1),
                               big.amin({0, 1}, true),
                               big.max(),
                               std::get<0>(big.min(0)),
                               big.argmax(1),
                               big.abs(),
                               big.div(7, "floor"),
                               (big * 1'000'003).remainder(11),
                               (big * 1'000'003 + 1).sum(1) % 7,
                               (big * 1'000'003 + 1).cumsum(1) % 7,
                               (n + 1'000'003).pow(3) % 11,
                               n.pow(0),
                               std::get<1>(big.sort(/*stable=*/true, 1, /*descending=*/true)),
                               bytes * 100,
                               bytes > -1};
                     }}});
}

TEST(OnnxOperators, MasksThatHideEverything) {
  expect_agreement({{{cube}, [](Tensor x) -> Tensors {
                       const Tensor none = x.select(2, 0) > 100;
                       const Tensor scores = x.masked_fill(x < 1, -INFINITY);
                       return {scores.softmax(2),
                               scores.softmax(1).nan_to_num(),
                               scores.log_softmax(2),
                               scores.logsumexp(2),
                               scores.amax(2),
                               torch::scaled_dot_product_attention(x, x, x, none.unsqueeze(1)),
                               x.clone().index_put_({none}, x[0][0])};
                     }}});
}

TEST(OnnxOperators, Reductions) {
  expect_agreement({{{cube},
                     [](Tensor x) -> Tensors {
                       return {x.sum(),
                               x.sum(1),
                               x.sum({0, -1}, true),
                               x.mean(),
                               x.mean(1, true),
                               x.prod(2),
                               x.max(),
                               x.amin({0, 1}),
                               x.argmax(),
                               x.argmin(1, true),
                               x.logsumexp(1),
                               x.cumsum(1),
                               x.var(),
                               x.std(2),
                               x.var(1, false, true),
                               std::get<1>(torch::var_mean(x, 2)),
                               x.norm(),
                               x.norm(1, 2),
                               x.norm(3, {1, 2}, true),
                               torch::linalg_vector_norm(x, INFINITY, 1),
                               (x > 1).any(),
                               (x > -1).all(2),
                               (x > 0).sum(1),
                               (x > 0).cumsum(1),
                               x.argsort(1, false),
                               torch::cdist(x, x.flip(2)),
                               torch::cosine_similarity(x, x + 1, 2),
                               x.diff(1, 2)};
                     }},
                    {{cube}, [](Tensor x) { return x.max(1); }},
                    {{cube}, [](Tensor x) { return x.min(-1, true); }},
                    {{cube}, [](Tensor x) { return x.topk(2); }},
                    {{cube}, [](Tensor x) { return x.sort(1, true); }}});
}

TEST(OnnxOperators, Products) {
  expect_agreement({{{cube, {4, 3}}, [](Tensor x, Tensor w) -> Tensors {
                       const Tensor v = w.select(1, 0);
                       return {x.matmul(w),
                               x.matmul(v),
                               x.bmm(x.mT()),
                               x[0].mm(w),
                               x[0].mv(v),
                               v.dot(v),
                               v.outer(v),
                               torch::addmm(w[0], x[0], w, 2, 3),
                               torch::baddbmm(x.sum(2, true), x, x.mT(), 0),
                               torch::einsum("btd, bsd -> bts", {x, x}),
                               torch::einsum("...D,De->...e", {x, w}),
                               torch::tensordot(x, w, {2}, {0})};
                     }}});
}

TEST(OnnxOperators, Shapes) {
  expect_agreement({{{cube},
                     [](Tensor x) -> Tensors {
                       return {x,
                               x.clone().detach(),
                               x.flatten(),
                               x.flatten(1),
                               x.flatten(0, 1),
                               x.unflatten(2, {2, -1}),
                               x.view({-1, 4}),
                               x.reshape({x.size(0), -1}),
                               x.permute({2, 0, 1}),
                               x.movedim(0, -1),
                               x[0].t(),
                               x.unsqueeze(-1).squeeze(3),
                               x.unsqueeze(0).expand({2, -1, -1, -1}),
                               x.mean(1, true).expand_as(x),
                               x.repeat({2, 1, 3, 1}),
                               x.tile({2}),
                               x.repeat_interleave(2, 1),
                               x.flip({0, 1}),
                               x.roll({1, -2}, {1, 2}),
                               x.roll(1),
                               torch::cat({x, -x}, 1),
                               torch::stack({x, -x}, -1),
                               x.triu(1),
                               x.diagonal(1, 1, 2),
                               x.unfold(2, 2, 2),
                               x.narrow(2, 1, 2),
                               x.data(),
                               torch::broadcast_tensors({x, x.sum(1, true)})[1]};
                     }},
                    {{cube}, [](Tensor x) { return x.chunk(3, 2); }},
                    {{cube}, [](Tensor x) { return torch::pad(x, {0, 0, 1, 0}).chunk(2, 1); }},
                    {{cube}, [](Tensor x) { return x.split_with_sizes({1, x.size(1) - 1}, 1); }},
                    {{cube}, [](Tensor x) { return x.tensor_split(3, 2); }},
                    {{cube}, [](Tensor x) { return x.unbind(1).back(); }},
                    {{cube}, [](Tensor x) { return x.unfold(1, 3, 2); }}});
}

TEST(OnnxOperators, Indexing) {
  expect_agreement({{{cube, tokens({batch, 3}, 4)}, [](Tensor x, Tensor i) -> Tensors {
                       const Tensor rows = torch::arange(x.size(0)), first = i.select(1, 0);
                       const Tensor wide = i.unsqueeze(1).expand({-1, x.size(1), -1}),
                                    order = x.argsort(2, false);
                       return {x.index({Slice(), -1}),
                               x.index({Ellipsis, Slice(None, None, 2), None}),
                               x.index({Slice(), Slice(1)}),
                               x.index({Slice(), Slice(None, -1)}),
                               x.index({Slice(), Slice(0, 4)}),
                               x.index({Ellipsis, i}),
                               x.index({rows, Slice(), first}),
                               x.index({rows, -1, first - 4}),
                               x.permute({1, 0, 2}).index({Slice(), rows.unsqueeze(1), i}),
                               x.index_select(2, first),
                               x.index({Ellipsis, torch::tensor({true, false, true, true})}),
                               x.gather(2, wide),
                               x.take(i),
                               x.take_along_dim(order, 2),
                               x.scatter(2, wide, 1),
                               x.scatter(2, order, x),
                               x.scatter_add(2, wide, x),
                               x.scatter_reduce(2, wide, -x, "amax"),
                               x.index_fill(2, first, 7),
                               x.index_add(2, i[0], x.slice(2, 1)),
                               x.index_copy(2, order[0][0], x),
                               x.slice_scatter(x.slice(2, 2), 2, 0, 2),
                               x.select_scatter(x[0] * 2, 0, 0)};
                     }}});
}

TEST(OnnxOperators, Factories) {
  expect_agreement({{{grid}, [](Tensor x) -> Tensors {
                       const int64_t t = x.size(1);
                       return {torch::zeros_like(x),
                               x.new_ones({t, 2}),
                               torch::full({t}, t),
                               torch::eye(t),
                               torch::arange(t),
                               torch::arange(t - 1, -1, -1),
                               torch::arange(0, t, 2, torch::kFloat),
                               torch::linspace(-1, 1, t),
                               torch::tensor({t, x.size(0)}),
                               torch::tensor(std::vector{1.5, 2.5}),
                               torch::hann_window(5),
                               torch::ones({t, t}, torch::kBool).triu(1),
                               torch::cat({torch::empty({0}), x})};
                     }}});
}

TEST(OnnxSizes, NumbersThatComeFromSizesFollowThem) {
  const Tensor table = torch::randn({12, 4}), mask = torch::ones({1, 1, 48, 48}).tril();
  expect_agreement(
      {{{cube},
        [](Tensor x) -> Tensors {
          const int64_t b = x.size(0), t = x.size(1);
          const auto real = static_cast<float>(t);
          return {x.view({b * t, 4}),
                  x.view({b, 4 * t}),
                  x.sum(1) / t,
                  x / std::sqrt(real),
                  x * (1 / real),
                  x * std::log(real),
                  x * (0.1 * real + 2),
                  x.sum() / x.numel(),
                  x.slice(1, t / 2),
                  x.select(1, (t - 1) / 2),
                  x.slice(1, 0, 3 * t / 4),
                  x.slice(1, 0, std::min<int64_t>(t, 11)),
                  x + t % 3,
                  x + (t + 63) / 64 * 64,
                  x.slice(1, std::max<int64_t>(t - 40, 0)),
                  std::get<0>(x.topk(std::min<int64_t>(t, 3), 1))};
        }},
       {{cube, {batch, width, 4}},
        [](Tensor x, Tensor y) -> Tensors {
          const int64_t t = x.size(1), s = y.size(1);
          return {torch::arange(s, s + t), torch::ones({t, t + s}).tril(s),
                  x.slice(1, 0, std::min(t, s)),
                  x * (static_cast<double>(s) / static_cast<double>(t))};
        }},
       {{cube},
        [](Tensor x) {
          const int64_t t = x.size(1), missing = (4 - t % 4) % 4;
          if (missing > 0) x = torch::pad(x, {0, 0, 0, missing});
          return x.view({x.size(0), -1, 4, 4})
              .softmax(2)
              .flatten(1, 2)
              .index({Slice(), Slice(0, t)});
        }},
       {{cube}, [](Tensor x) { return x.view({x.size(0), x.size(1) / 4, 16}); }},
       {{cube},
        [&](Tensor x) {
          if (x.size(1) > 8) x = x.slice(1, -8);
          return x + table.index({Slice(0, x.size(1)), Slice()});
        }},
       {{grid},
        [&](Tensor x) {
          return x.unsqueeze(2) *
                 mask.index({Slice(), Slice(), Slice(0, x.size(1)), Slice(0, x.size(1))});
        }},
       {{{batch, 1, length, width}}, [](Tensor x) {
          x = torch::max_pool2d(torch::max_pool2d(x, 2), 3, 2, 1);
          return x.view({x.size(0), x.size(2) * x.size(3)}) + torch::arange(x.size(2) * x.size(3));
        }}});
}

TEST(OnnxWrites, InPlaceOperatorsReachEveryView) {
  expect_agreement({{{cube},
                     [](Tensor x) -> Tensors {
                       const Tensor before = x.clone(), first = x.select(2, 0);
                       x.mul_(2).add_(1).relu_().masked_fill_(before > 1, 5).clamp_(0, 4);
                       return {before, x, first, before.clone().lt_(0),
                               before.clone().unsqueeze_(0).transpose_(1, 2).squeeze_(0)};
                     }},
                    {{cube},
                     [](Tensor x) -> Tensors {
                       const Tensor y = torch::empty_like(x), flat = y.view(-1);
                       y.slice(2, 0, 4, 2).copy_(x.slice(2, 2).sin());
                       y.slice(2, 1, 4, 2) = x.slice(2, 0, 1);
                       y.transpose(0, 1)[0].zero_();
                       y.select(2, 3) += 1;
                       y[0].fill_(x.sum());
                       y.diagonal(0, 1, 2).neg_();
                       return {y, flat};
                     }},
                    {{cube},
                     [](Tensor x) -> Tensors {
                       const Tensors halves = (x + 1).chunk(2, 2);
                       halves[0].sigmoid_();
                       halves[1].mul_(halves[0]);
                       Tensor out = torch::empty({0});
                       torch::add_out(out, x, x);
                       return {halves[0], halves[1], out};
                     }},
                    {{cube, tokens({batch}, 4)},
                     [](Tensor x, Tensor i) -> Tensors {
                       Tensor y = x.clone(), z = x.clone();
                       y.index_put_({x > 0}, 0);
                       y.index_put_({Slice(), 0}, x.mean(1));
                       y.index_put_({Slice(), Slice(1)}, x.mean(1, true));
                       y.index_put_({Slice(), Slice(), 1}, 3);
                       z.index_put_({torch::arange(x.size(0)), Slice(), i}, x.sum(2));
                       z.index_put_({x.select(2, 0) > 0}, x[0][0]);
                       return {y, z, torch::zeros(4).index_put_({i}, x.sum({1, 2}), true)};
                     }},
                    {{grid}, [](Tensor x) {
                       const Tensor scales = torch::zeros(3);
                       for (int i = 0; i < 3; ++i)
                         scales.data_ptr<float>()[i] = static_cast<float>(i + 1);
                       return x.unsqueeze(2) * scales * scales[1].item<float>();
                     }}});
}

}  // namespace
