#include <array>
#include <utility>

#include "kernels/elementwise/loops.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/elementwise.cpp"
#include <hwy/foreach_target.h>
#include "kernels/simd/functions-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace fulgur::detail::kernels::HWY_NAMESPACE::math {
namespace {

/// Reads a row. A value that is broadcast along it is read over and over from `repeated`, so that
/// one loop serves both.
struct Reader {
  HWY_INLINE Reader(const Rectangle& input, int64_t row, float* repeated)
      : next(static_cast<const float*>(input.data) + row * input.row), step(input.column * lanes) {
    if (step == 0) hn::Store(all(*std::exchange(next, repeated)), Floats(), repeated);
  }

  HWY_INLINE V read() { return load(std::exchange(next, next + step)); }

  const float* next;
  int64_t step;
};

/// The function takes the inputs numbered `T`, and then those numbered `S`, which have one value.
template <auto formula, size_t... T, size_t... S>
HWY_INLINE void apply(const Rectangle* operands, int64_t rows, int64_t columns,
                      std::index_sequence<T...> /*tensors*/,
                      std::index_sequence<S...> /*scalars*/) {
  constexpr size_t tensors = sizeof...(T);
  const Rectangle result = operands[0];
  const Rectangle inputs[] = {operands[1 + T]...};
  [[maybe_unused]] const V scalars[] = {
      all(*static_cast<const float*>(operands[1 + tensors + S].data))..., all(0)};
  const int64_t rest = columns & (lanes - 1);
  HWY_ALIGN float repeated[tensors][lanes];
  for (int64_t row = 0; row < rows; ++row) {
    Reader readers[] = {Reader(inputs[T], row, repeated[T])...};
    float* to = static_cast<float*>(result.data) + row * result.row;
    const float* end = to + columns - rest;
    for (; to + lanes < end; to += 2 * lanes) {
      (fetch_ahead(readers[T].next), ...);
      (fetch_ahead(readers[T].next + lanes), ...);
      fetch_ahead(to);
      fetch_ahead(to + lanes);
      const V first = formula(readers[T].read()..., scalars[S]...);
      const V second = formula(readers[T].read()..., scalars[S]...);
      store(first, to);
      store(second, to + lanes);
    }
    if (to != end)
      store(formula(readers[T].read()..., scalars[S]...), std::exchange(to, to + lanes));
    if (rest > 0) store(formula(load(readers[T].next, rest)..., scalars[S]...), to, rest);
  }
}

template <auto formula, size_t tensors, size_t scalars>
void loop(const Rectangle* operands, int64_t rows, int64_t columns) {
  apply<formula>(operands, rows, columns, std::make_index_sequence<tensors>(),
                 std::make_index_sequence<scalars>());
}

}  // namespace
}  // namespace fulgur::detail::kernels::HWY_NAMESPACE::math

namespace fulgur::detail::kernels::HWY_NAMESPACE {
namespace {

FunctionLoop find_loop(Function function) {
// How many of the inputs may be tensors, and how many more must be Scalars or constants.
#define FULGUR_LOOP(name, tensors, scalars, cost) \
  case Function::name:                            \
    return {math::loop<math::name, tensors, scalars>, cost};

  switch (function) {
    FULGUR_LOOP(copy, 1, 0, 1)
    FULGUR_LOOP(add, 2, 1, 1)
    FULGUR_LOOP(sub, 2, 1, 1)
    FULGUR_LOOP(mul, 2, 0, 1)
    FULGUR_LOOP(div, 2, 0, 2)
    FULGUR_LOOP(neg, 1, 0, 1)
    FULGUR_LOOP(abs, 1, 0, 1)
    FULGUR_LOOP(sign, 1, 0, 1)
    FULGUR_LOOP(addcmul, 3, 1, 2)
    FULGUR_LOOP(addcdiv, 3, 1, 2)
    FULGUR_LOOP(lerp, 3, 0, 2)
    FULGUR_LOOP(square, 1, 0, 1)
    FULGUR_LOOP(cube, 1, 0, 1)
    FULGUR_LOOP(inverse_square, 1, 0, 2)
    FULGUR_LOOP(sqrt, 1, 0, 2)
    FULGUR_LOOP(rsqrt, 1, 0, 4)
    FULGUR_LOOP(reciprocal, 1, 0, 2)
    FULGUR_LOOP(exp, 1, 0, 4)
    FULGUR_LOOP(expm1, 1, 0, 5)
    FULGUR_LOOP(log, 1, 0, 6)
    FULGUR_LOOP(log1p, 1, 0, 8)
    FULGUR_LOOP(maximum, 2, 0, 1)
    FULGUR_LOOP(minimum, 2, 0, 1)
    FULGUR_LOOP(clamp, 1, 2, 1)
    FULGUR_LOOP(eq, 2, 0, 1)
    FULGUR_LOOP(ne, 2, 0, 1)
    FULGUR_LOOP(lt, 2, 0, 1)
    FULGUR_LOOP(le, 2, 0, 1)
    FULGUR_LOOP(gt, 2, 0, 1)
    FULGUR_LOOP(ge, 2, 0, 1)
    FULGUR_LOOP(logical_and, 2, 0, 1)
    FULGUR_LOOP(logical_or, 2, 0, 1)
    FULGUR_LOOP(logical_not, 1, 0, 1)
    FULGUR_LOOP(where, 3, 0, 1)
    FULGUR_LOOP(relu, 1, 0, 1)
    FULGUR_LOOP(threshold_backward, 2, 1, 1)
    FULGUR_LOOP(leaky_relu, 1, 1, 1)
    FULGUR_LOOP(leaky_relu_backward, 2, 1, 1)
    FULGUR_LOOP(hardtanh_backward, 2, 2, 1)
    FULGUR_LOOP(sigmoid, 1, 0, 4)
    FULGUR_LOOP(sigmoid_backward, 2, 0, 1)
    FULGUR_LOOP(tanh, 1, 0, 4)
    FULGUR_LOOP(tanh_backward, 2, 0, 1)
    FULGUR_LOOP(silu, 1, 0, 4)
    FULGUR_LOOP(silu_backward, 2, 0, 5)
    FULGUR_LOOP(gelu, 1, 0, 7)
    FULGUR_LOOP(gelu_backward, 2, 0, 8)
    FULGUR_LOOP(gelu_tanh, 1, 0, 5)
    FULGUR_LOOP(gelu_tanh_backward, 2, 0, 6)
    FULGUR_LOOP(softplus, 1, 2, 16)
    FULGUR_LOOP(softplus_backward, 2, 2, 5)
    FULGUR_LOOP(elu, 1, 3, 6)
    FULGUR_LOOP(elu_backward, 2, 3, 6)
    FULGUR_LOOP(elu_backward_from_result, 2, 3, 1)
    FULGUR_LOOP(log_sigmoid, 2, 0, 8)
    FULGUR_LOOP(log_sigmoid_buffer, 1, 0, 4)
    FULGUR_LOOP(log_sigmoid_backward, 3, 0, 2)
    FULGUR_LOOP(mse, 2, 0, 1)
    FULGUR_LOOP(mse_backward, 3, 1, 1)
    FULGUR_LOOP(smooth_l1, 2, 1, 2)
    FULGUR_LOOP(smooth_l1_backward, 3, 2, 2)
    FULGUR_LOOP(huber, 2, 1, 2)
    FULGUR_LOOP(huber_backward, 3, 2, 2)
    FULGUR_LOOP(bce, 3, 0, 16)
    FULGUR_LOOP(bce_backward, 4, 1, 3)
    FULGUR_LOOP(bce_with_logits, 4, 0, 16)
  }
#undef FULGUR_LOOP
  return {};
}

}  // namespace
}  // namespace fulgur::detail::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace fulgur::detail::kernels {

HWY_EXPORT(find_loop);

FunctionLoop loop_of(Function function) { return HWY_DYNAMIC_DISPATCH(find_loop)(function); }

}  // namespace fulgur::detail::kernels
#endif
