#pragma once

#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "attn/core/bit_cast.hpp"
#include "attn/core/macros.hpp"

namespace attn {
namespace detail {

template <class Real>
inline constexpr Real kInfinity = std::numeric_limits<Real>::infinity();

template <class Real>
inline constexpr Real kLowest = std::numeric_limits<Real>::lowest();

inline constexpr float kNotANumber = std::numeric_limits<float>::quiet_NaN();
inline constexpr float kLog2E = 1.44269504F;

/// Adding this to a small float rounds it to an integer n and leaves n + 127 in the low bits, from where a
/// shift by 23 makes 2^n.
inline constexpr float kRoundToExponent = 0x1.8p23F + 127.0F;

/// Coefficients, highest power first.
template <class Real, std::size_t Terms>
struct Polynomial {
  Real terms[Terms];

  ATTN_HD ATTN_DETAIL_INLINE Real operator()(Real x) const {
    Real sum = terms[0];
    ATTN_DETAIL_UNROLL
    for (std::size_t term = 1; term < Terms; ++term) sum = sum * x + terms[term];
    return sum;
  }
};

/// (2^f - 1) / f on [-0.5, 0.5]: a minimax fit with relative error 1.1e-8.
ATTN_HD constexpr Polynomial<float, 6> exp2_excess() {
  return {{1.54035122e-4F, 1.33907353e-3F, 9.61823761e-3F, 5.55035733e-2F, 2.40226492e-1F, 6.93147182e-1F}};
}

/// e^x as power * (1 + excess), for x in [-87, 88].
struct ExpParts {
  float power;
  float excess;
};

ATTN_HD ATTN_DETAIL_INLINE ExpParts exp_parts(float x) {
  const auto rounded = detail::bit_cast<std::uint32_t>(x * kLog2E + kRoundToExponent);
  // Read back through the bits, where -ffast-math cannot cancel the rounding.
  const auto whole = static_cast<float>(static_cast<std::int32_t>(rounded & 0xFFU) - 127);
  // ln 2 in two parts; the first is short enough for its product to be exact.
  const float fraction = ((x - whole * 0.693359375F) + whole * 2.12194440e-4F) * kLog2E;
  return {detail::bit_cast<float>(rounded << 23U), fraction * exp2_excess()(fraction)};
}

struct CosSin {
  double cos;
  double sin;
};

/// Cosine and sine without branches or calls, so that a loop over RoPE's pairs vectorises. The error is that
/// of rounding the angle itself: about 2^-52 times the larger of 1 and |radians|.
ATTN_HD ATTN_DETAIL_INLINE CosSin cos_sin(double radians) {
  constexpr double kRound = 0x1.8p52;
  const double half_turns = radians * 0.318309886183790672;
  const auto rounded = detail::bit_cast<std::uint64_t>(half_turns + kRound);
  const double whole = detail::bit_cast<double>(rounded & ~(std::uint64_t{1} << 63U)) - kRound;
  // Taylor series at half of the remaining angle, which is at most pi / 4, then the double-angle formulas.
  const double x = (half_turns - whole) * 1.57079632679489662;
  using Series = Polynomial<double, 8>;
  const double sin = x * Series{{-1 / 1307674368000.0, 1 / 6227020800.0, -1 / 39916800.0, 1 / 362880.0,
                                 -1 / 5040.0, 1 / 120.0, -1 / 6.0, 1.0}}(x * x);
  const double cos = Series{{-1 / 87178291200.0, 1 / 479001600.0, -1 / 3628800.0, 1 / 40320.0, -1 / 720.0,
                             1 / 24.0, -1 / 2.0, 1.0}}(x * x);
  const auto sign = detail::bit_cast<double>(detail::bit_cast<std::uint64_t>(1.0) | (rounded << 63U));
  return {sign * (1 - 2 * sin * sin), sign * 2 * sin * cos};
}

}  // namespace detail

/// Functions for use in policies. The `float` forms have no branch and no call, so a policy built from them
/// runs in SIMD lanes, where `std::exp` or `std::tanh` would be called once per logit.
namespace math {

/// `condition ? if_true : if_false`, in the wider of their types.
template <class A, class B, std::floating_point Common = std::common_type_t<A, B>>
ATTN_HD ATTN_DETAIL_INLINE Common select(bool condition, A if_true, B if_false) {
  using Bits = std::conditional_t<sizeof(Common) == 4, std::uint32_t, std::uint64_t>;
  const Bits pick = 0U - static_cast<Bits>(condition);
  return detail::bit_cast<Common>((detail::bit_cast<Bits>(static_cast<Common>(if_true)) & pick) |
                                  (detail::bit_cast<Bits>(static_cast<Common>(if_false)) & ~pick));
}

/// Relative error below 2e-7 on [-87, 88]; 0 below that range and infinity above it.
ATTN_HD ATTN_DETAIL_INLINE float exp(float x) {
  const detail::ExpParts parts = detail::exp_parts(x);
  const float value = parts.power * (1.0F + parts.excess);
  return select(x < -87.0F, 0.0F, select(x > 88.0F, detail::kInfinity<float>, value));
}

/// Relative error below 3e-7, near 0 too.
ATTN_HD ATTN_DETAIL_INLINE float tanh(float x) {
  const float magnitude = std::fabs(x);
  const detail::ExpParts parts = detail::exp_parts(2.0F * select(magnitude > 10.0F, 10.0F, magnitude));
  const float exp_minus_one = parts.power * parts.excess + (parts.power - 1.0F);
  return std::copysign(exp_minus_one / (exp_minus_one + 2.0F), x);
}

ATTN_HD inline double exp(double x) { return std::exp(x); }
ATTN_HD inline double tanh(double x) { return std::tanh(x); }

}  // namespace math
}  // namespace attn
