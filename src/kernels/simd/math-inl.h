// Vectors of floats, and elementary functions of them that are accurate to a few ulp.
// Included once for each instruction set.
#if defined(FULGUR_KERNELS_MATH_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef FULGUR_KERNELS_MATH_INL
#undef FULGUR_KERNELS_MATH_INL
#else
#define FULGUR_KERNELS_MATH_INL
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <cstring>
#include <limits>

// A lambda takes its instruction set from this, and not from the functions around it.
#define FULGUR_INLINE __attribute__((always_inline)) HWY_ATTR

HWY_BEFORE_NAMESPACE();
namespace fulgur::detail::kernels::HWY_NAMESPACE::math {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Ints = hn::RebindToSigned<Floats>;
using V = hn::Vec<Floats>;

constexpr auto lanes = static_cast<int64_t>(hn::MaxLanes(Floats()));
constexpr float infinity = std::numeric_limits<float>::infinity();

HWY_INLINE V all(float value) { return hn::Set(Floats(), value); }

/// Touches only the first `count` elements. The other lanes are 0.
HWY_INLINE V load(const float* from, int64_t count = lanes) {
  if (count == lanes) return hn::LoadU(Floats(), from);
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
  return hn::MaskedLoad(hn::FirstN(Floats(), count), Floats(), from);
#else
  float padded[lanes] = {};
  std::memcpy(padded, from, count * sizeof(float));
  return hn::LoadU(Floats(), padded);
#endif
}

/// Copies `count` elements, from `width` to twice that, as two pieces that may overlap.
template <int width>
HWY_INLINE void copy_both_ends(const float* from, float* to, int64_t count) {
  std::memcpy(to, from, width * sizeof(float));
  std::memcpy(to + count - width, from + count - width, width * sizeof(float));
}

HWY_INLINE void store(V v, float* to, int64_t count = lanes) {
  if (count == lanes) return hn::StoreU(v, Floats(), to);
#if HWY_TARGET == HWY_AVX3
  hn::BlendedStore(v, hn::FirstN(Floats(), count), Floats(), to);
#else
  // AVX2's masked store is slow on AMD's processors.
  static_assert(lanes <= 8);
  HWY_ALIGN float values[lanes];
  hn::Store(v, Floats(), values);
  if (lanes > 4 && count >= 4) return copy_both_ends<lanes / 2>(values, to, count);
  if (count >= 2) return copy_both_ends<2>(values, to, count);
  *to = values[0];
#endif
}

/// For a pass that goes through memory roughly in order. The processor's own prefetcher keeps too
/// few lines under way for a far cache.
HWY_INLINE void fetch_ahead(const void* now, uintptr_t bytes = 4096) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): it may lie past the end.
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(now) + bytes), 0, 2);
}

// These keep a NaN in `x`, which Highway's Min and Max do only on some processors.
HWY_INLINE V at_least(V x, V low) { return hn::IfThenElse(x < low, low, x); }
HWY_INLINE V at_most(V x, V high) { return hn::IfThenElse(x > high, high, x); }

/// c0 + c1 x + c2 x^2 + ...
template <typename... Rest>
HWY_INLINE V polynomial([[maybe_unused]] V x, float c0, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return all(c0);
  } else {
    return hn::MulAdd(polynomial(x, rest...), x, all(c0));
  }
}

// The first has so few bits that its product with an exponent is exact.
constexpr float ln2_high = 0.693359375F;
constexpr float ln2_low = -2.12194440e-4F;

/// e^x = 2^exponent (1 + fraction)
struct Exponential {
  hn::Vec<Ints> exponent;
  V fraction;
};

HWY_INLINE Exponential split_exponential(V x) {
  // Adding 1.5 * 2^23 rounds to an integer, and leaves that in the low bits.
  const V shifter = all(12582912.0F);
  const V shifted = hn::MulAdd(x, all(1.44269504F), shifter);
  const V n = shifted - shifter;
  const V r = hn::NegMulAdd(n, all(ln2_low), hn::NegMulAdd(n, all(ln2_high), x));
  // A minimax fit, with a relative error of 1.3e-8 in `fraction`.
  const V p =
      polynomial(r, 0.499999982F, 0.166665435F, 0.0416672004F, 0.00836654303F, 0.00138825299F);
  return {hn::BitCast(Ints(), shifted) - hn::BitCast(Ints(), shifter), hn::MulAdd(r * r, p, r)};
}

/// 0 for -127, and infinity for 128.
HWY_INLINE V power_of_two(hn::Vec<Ints> exponent) {
  return hn::BitCast(Floats(), hn::ShiftLeft<23>(exponent + hn::Set(Ints(), 127)));
}

HWY_INLINE V exp(V x) {
  // Underflow is slow on some processors, so results that are certain to be 0 are not computed.
  const auto vanishes = x < all(-104);
  const auto [exponent, fraction] =
      split_exponential(at_most(hn::IfThenZeroElse(vanishes, x), all(89)));
  // Two factors reach the denormal numbers and the largest ones.
  const auto half = hn::ShiftRight<1>(exponent);
  const V scaled = (fraction + all(1)) * power_of_two(half) * power_of_two(exponent - half);
  return hn::IfThenZeroElse(vanishes, scaled);
}

/// Faster than `exp`, but 0 below 1e-38 and infinite above 2.4e38.
HWY_INLINE V exp_of_normal_range(V x) {
  const auto [exponent, fraction] = split_exponential(at_most(at_least(x, all(-88)), all(88.7F)));
  return (fraction + all(1)) * power_of_two(exponent);
}

/// For x in [-87, 88].
HWY_INLINE V expm1_of_moderate(V x) {
  const auto [exponent, fraction] = split_exponential(x);
  const V scale = power_of_two(exponent);
  return hn::MulAdd(scale, fraction, scale - all(1));
}

HWY_INLINE V expm1(V x) {
  // The second factor is 1 unless x is so large that subtracting 1 makes no difference.
  const auto is_large = x > all(64);
  const V rest = at_most(at_least(hn::IfThenElse(is_large, x - all(32), x), all(-20)), all(64));
  return hn::CopySign(
      expm1_of_moderate(rest) * hn::IfThenElse(is_large, all(7.89629602e13F), all(1)), x);
}

HWY_INLINE V tanh(V x) {
  const V magnitude = at_most(hn::Abs(x), all(10));
  const V e = expm1_of_moderate(magnitude + magnitude);
  return hn::CopySign(e / (e + all(2)), x);
}

HWY_INLINE V sigmoid(V x) { return all(1) / (all(1) + exp_of_normal_range(hn::Neg(x))); }

HWY_INLINE V log(V x) {
  const auto is_denormal = x < all(std::numeric_limits<float>::min());
  const V normal = hn::IfThenElse(is_denormal, x * all(8388608.0F), x);
  // x = 2^n (1 + f), where 1 + f is between the square roots of 1/2 and 2.
  const auto bits = hn::BitCast(Ints(), normal);
  const auto exponent = hn::ShiftRight<23>(bits - hn::BitCast(Ints(), all(0.70710678F)));
  const V f = hn::BitCast(Floats(), bits - hn::ShiftLeft<23>(exponent)) - all(1);
  const V n = hn::ConvertTo(Floats(), exponent) - hn::IfThenElseZero(is_denormal, all(23));
  // log(1 + f) = 2 atanh(s), and 2 s = f - s f.
  const V s = f / (f + all(2));
  const V z = s * s;
  const V series = polynomial(z, 2.0F / 3, 2.0F / 5, 2.0F / 7, 2.0F / 9);
  const V of_fraction = hn::NegMulAdd(s, hn::NegMulAdd(z, series, f), f);
  const V result = hn::MulAdd(n, all(ln2_high), hn::MulAdd(n, all(ln2_low), of_fraction));
  const V of_rest =
      hn::IfThenElse(x == all(0), all(-infinity), all(std::numeric_limits<float>::quiet_NaN()));
  return hn::IfThenElse(x > all(0), hn::IfThenElse(x == all(infinity), x, result), of_rest);
}

HWY_INLINE V log1p(V x) {
  const V sum = x + all(1);
  const V lost = (x - (sum - all(1))) / sum;
  const V result = log(sum) + hn::IfThenZeroElse(hn::IsNaN(lost), lost);
  return hn::IfThenElse(sum == all(1), x, result);
}

struct Gaussian {
  V cdf;
  /// e^(-x^2 / 2)
  V bell;
};

HWY_INLINE Gaussian gaussian(V x) {
  const auto [exponent, fraction] = split_exponential(at_least(x * x * all(-0.5F), all(-88)));
  const V bell = (fraction + all(1)) * power_of_two(exponent);
  // A minimax fit of the tail over the bell, with a relative error of 1e-7.
  const V t = all(1) / hn::MulAdd(hn::Abs(x), all(0.234375F), all(1));
  const V tail = bell * t *
                 polynomial(t, 0.0935711723F, 0.092185422F, 0.098975674F, 0.0309732383F,
                            0.189155479F, -0.157162847F, 0.217831775F, -0.0655299646F);
  return {hn::IfThenElse(x < all(0), tail, all(1) - tail), bell};
}

}  // namespace fulgur::detail::kernels::HWY_NAMESPACE::math
HWY_AFTER_NAMESPACE();

#endif
