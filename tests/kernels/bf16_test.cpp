#include "kernels/product_bf16.h"
#include "machines.h"
#include "operator_check.h"

namespace {

using namespace support;
namespace kernels = fulgur::detail::kernels;

at::Tensor random_bf16(at::IntArrayRef sizes, Inputs inputs = Inputs::moderate) {
  return random_floats(sizes, inputs).to(at::kBFloat16);
}

kernels::MatrixStrides strides_of(const at::Tensor& matrix) {
  return {matrix.stride(0), matrix.stride(1)};
}

/// Small integers, whose sums float32 has exactly. So the result is known to the bit.
void expect_rounded_once(kernels::Bf16Method method, int64_t m, int64_t n, int64_t k, int layout) {
  const auto integers = [](int64_t rows, int64_t columns, bool transposed) {
    const at::Tensor values = at::randint(-9, 10, {rows, columns}).to(at::kBFloat16);
    return transposed ? values.t().contiguous().t() : values;
  };
  at::Tensor a = integers(m, k, layout % 2 == 1);
  at::Tensor b = integers(k, n, layout / 2 == 1);
  if (layout == 4) std::tie(a, b) = std::pair(with_random_strides(a), with_random_strides(b));
  const at::Tensor bias = integers(layout % 2 == 0 ? 1 : m, n, false).expand({m, n});
  const at::Tensor c = with_any_thread_count([&] {
    at::Tensor result = at::full({m, n}, 77, at::kBFloat16);
    kernels::multiply_bf16(method,
                           {m, n, k, strides_of(a), strides_of(b), strides_of(bias), {n, 1}},
                           a.data_ptr(), b.data_ptr(), bias.data_ptr(), result.data_ptr());
    return result;
  });
  const at::Tensor exact = a.to(at::kDouble).mm(b.to(at::kDouble)) + bias;
  EXPECT_TRUE(at::equal(c, exact.to(at::kBFloat16)))
      << m << 'x' << n << 'x' << k << ", layout " << layout;
}

TEST(Bf16, ProductsAreRoundedOnceByEitherMethod) {
  at::manual_seed(1);
  for_each_instruction_set([] {
    for (const auto method : {kernels::Bf16Method::widened, kernels::Bf16Method::paired}) {
      if (!kernels::supports(method)) continue;
      for (const auto& [m, n, k] : {std::array<int64_t, 3>{1, 1, 1},
                                    {5, 3, 2},
                                    {97, 67, 131},
                                    {401, 270, 64},
                                    {110, 33, 1100}}) {
        for (int layout = 0; layout < 5; ++layout) expect_rounded_once(method, m, n, k, layout);
      }
    }
  });
}

TEST(Bf16, ProductsAndAttention) {
  if (!kernels::best_bf16_method()) GTEST_SKIP() << "LibTorch computes them on this processor";
  at::manual_seed(2);
  expect_kernel({"mm", {random_bf16({67, 300}), random_bf16({45, 300}).t()}});
  expect_kernel({"addmm", {random_bf16({45}), random_bf16({67, 31}), random_bf16({31, 45})}});
  expect_kernel({"bmm", {random_bf16({9, 20, 33}), random_bf16({9, 33, 18})}});
  expect_declined({"addmm", {random_bf16({4}), random_bf16({6, 3}), random_bf16({3, 4}), 1, 2}});
  expect_declined({"mm", {random_bf16({6, 3}), random_floats({3, 4})}});

  const auto parts = (random_bf16({2, 70, 9, 20}) / 2).transpose(1, 2).chunk(3, 1);
  const at::Tensor mask = random_bf16({70, 70});
  expect_kernel({"_scaled_dot_product_flash_attention_for_cpu",
                 {parts[0], parts[1], parts[2], 0.0, true, mask}});
  const auto [y, log_sum_exp] =
      at::_scaled_dot_product_flash_attention_for_cpu(parts[0], parts[1], parts[2], 0, true, mask);
  expect_kernel(
      {"_scaled_dot_product_flash_attention_for_cpu_backward",
       {random_bf16(y.sizes()), parts[0], parts[1], parts[2], y, log_sum_exp, 0.0, true, mask}});
}

TEST(Bf16, ActivationsAndArithmetic) {
  at::manual_seed(3);
  const at::Tensor x = random_bf16({37, 151});
  const at::Tensor other = with_random_strides(random_bf16({37, 151}));
  for (const char* name : {"relu", "silu", "gelu"}) expect_kernel({name, {x}});
  for (const char* name :
       {"gelu_backward", "silu_backward", "add.Tensor", "sub_.Tensor", "mul.Tensor", "div.Tensor"})
    expect_kernel({name, {x, other}});
  expect_kernel({"threshold_backward", {other, x, 0}});
  expect_kernel({"add.Tensor", {random_floats({37, 151}), x}});
  expect_kernel({"mul.Tensor", {x, random_floats({})}});
  expect_kernel({"add_.Tensor", {x, random_floats({151})}});
  expect_kernel({"mul.Scalar", {x, 0.3}});
  expect_declined({"threshold_backward", {other, x, 0.3}});
  expect_declined({"gt.Scalar", {x, 0.3}});
  expect_declined({"add.Tensor", {x, x.to(at::kDouble)}});
}

TEST(Bf16, TheGradientOfABias) {
  at::manual_seed(5);
  expect_kernel({"sum.dim_IntList", {random_bf16({1031, 77}), Sizes{0}, true}});
  expect_kernel({"sum.dim_IntList", {random_bf16({3, 7, 2100}).narrow(2, 5, 2001), Sizes{0, 1}}});
  expect_declined({"sum.dim_IntList", {random_bf16({40, 40}), Sizes{1}}});
  expect_declined({"sum.dim_IntList", {random_bf16({40, 40}), Sizes{0}, false, at::kFloat}});
}

TEST(Bf16, SumsAreRoundedAsByLibTorch) {
  at::manual_seed(4);
  const at::Tensor a = random_bf16({5003}, Inputs::extreme);
  const at::Tensor b = random_bf16({5003}, Inputs::extreme);
  const at::Tensor expected = a + b;
  for_each_instruction_set([&] {
    const at::Tensor sum = prepare_call({"add.Tensor", {a, b}}).results[0];
    EXPECT_TRUE(at::equal(sum.isnan(), expected.isnan()));
    EXPECT_TRUE(same_bits(sum.nan_to_num(), expected.nan_to_num()));
  });
}

}  // namespace
