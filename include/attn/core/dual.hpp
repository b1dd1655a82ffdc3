#pragma once

#include <cmath>
#include <concepts>
#include <limits>
#include <type_traits>

#include "attn/core/macros.hpp"
#include "attn/core/math.hpp"

namespace attn::math {

/// A number and its derivative. `backward` passes one through a modifier that is a template on the score's
/// type. Such a modifier may use arithmetic, comparisons, `std::max` and the like, and the functions below:
/// as `attn::math::tanh(score)`, or as `log(score)` after `using std::log`.
template <std::floating_point R>
struct Dual {
  R value = 0;
  R slope = 0;

  Dual() = default;
  ATTN_HD constexpr Dual(R number, R derivative) : value(number), slope(derivative) {}

  /// A constant.
  template <class Number, class = std::enable_if_t<std::is_arithmetic_v<Number>>>
  ATTN_HD constexpr Dual(Number constant) : value(static_cast<R>(constant)) {}

  /// There is no way back to a plain number. A cast ends here, and so does a call such as `std::tanh(score)`,
  /// which finds the overload for `long double`.
  template <std::floating_point Plain>
  ATTN_HD explicit(!std::same_as<Plain, long double>) operator Plain() const {
    static_assert(sizeof(Plain) == 0,
                  "attn: backward cannot follow this modifier, which casts its score or gives it to a std:: "
                  "function. Use attn::math::tanh(score), or log(score) after `using std::log`, or add "
                  "`float derivative(float score, attn::Site) const`");
    return {};
  }

  ATTN_HD Dual operator+() const { return *this; }
  ATTN_HD constexpr Dual operator-() const { return {-value, -slope}; }
  ATTN_HD Dual& operator+=(Dual other) { return *this = {value + other.value, slope + other.slope}; }
  ATTN_HD Dual& operator-=(Dual other) { return *this += -other; }
  ATTN_HD Dual& operator*=(Dual other) {
    return *this = {value * other.value, times(slope, other.value) + times(other.slope, value)};
  }
  ATTN_HD Dual& operator/=(Dual other) {
    const R ratio = value / other.value;
    // A sigmoid's divisor overflows, and its slope with it.
    return *this = {ratio, (slope - select(ratio == 0, R{}, times(other.slope, ratio))) / other.value};
  }

  ATTN_HD friend Dual log(Dual x) { return {std::log(x.value), x.slope / x.value}; }
  ATTN_HD friend Dual log1p(Dual x) { return {std::log1p(x.value), x.slope / (1 + x.value)}; }
  ATTN_HD friend Dual sin(Dual x) { return {std::sin(x.value), x.slope * std::cos(x.value)}; }
  ATTN_HD friend Dual cos(Dual x) { return {std::cos(x.value), -x.slope * std::sin(x.value)}; }
  ATTN_HD friend Dual abs(Dual x) { return x.value < 0 ? -x : x; }
  ATTN_HD friend Dual fabs(Dual x) { return abs(x); }

  /// A constant stays one at 0, where the root is infinitely steep.
  ATTN_HD friend Dual sqrt(Dual x) {
    const R root = std::sqrt(x.value);
    return {root, x.slope == 0 ? 0 : x.slope / (2 * root)};
  }

 private:
  /// A constant adds nothing to a slope, even beside the minus infinity of a bias.
  ATTN_HD ATTN_DETAIL_INLINE static R times(R derivative, R factor) {
    return select(derivative == 0, R{}, derivative * factor);
  }
};

template <class R>
ATTN_HD ATTN_DETAIL_INLINE Dual<R> exp(Dual<R> x) {
  const R power = exp(x.value);
  return {power, x.slope * power};
}

template <class R>
ATTN_HD ATTN_DETAIL_INLINE Dual<R> tanh(Dual<R> x) {
  const R y = tanh(x.value);
  return {y, x.slope * (1 - y) * (1 + y)};
}

// Either operand may be a plain number. These match both exactly, and so beat any overload for `long double`.

#define ATTN_DETAIL_DUAL_OR_PLAIN                                                  \
  template <class A, class B, class R = decltype(std::common_type_t<A, B>::slope)> \
  ATTN_HD ATTN_DETAIL_INLINE

ATTN_DETAIL_DUAL_OR_PLAIN Dual<R> operator+(A a, B b) { return Dual<R>(a) += b; }
ATTN_DETAIL_DUAL_OR_PLAIN Dual<R> operator-(A a, B b) { return Dual<R>(a) -= b; }
ATTN_DETAIL_DUAL_OR_PLAIN Dual<R> operator*(A a, B b) { return Dual<R>(a) *= b; }
ATTN_DETAIL_DUAL_OR_PLAIN Dual<R> operator/(A a, B b) { return Dual<R>(a) /= b; }

ATTN_DETAIL_DUAL_OR_PLAIN bool operator==(A a, B b) { return Dual<R>(a).value == Dual<R>(b).value; }
ATTN_DETAIL_DUAL_OR_PLAIN bool operator!=(A a, B b) { return Dual<R>(a).value != Dual<R>(b).value; }
ATTN_DETAIL_DUAL_OR_PLAIN bool operator<(A a, B b) { return Dual<R>(a).value < Dual<R>(b).value; }
ATTN_DETAIL_DUAL_OR_PLAIN bool operator>(A a, B b) { return Dual<R>(a).value > Dual<R>(b).value; }
ATTN_DETAIL_DUAL_OR_PLAIN bool operator<=(A a, B b) { return Dual<R>(a).value <= Dual<R>(b).value; }
ATTN_DETAIL_DUAL_OR_PLAIN bool operator>=(A a, B b) { return Dual<R>(a).value >= Dual<R>(b).value; }

ATTN_DETAIL_DUAL_OR_PLAIN Dual<R> select(bool condition, A if_true, B if_false) {
  const Dual<R> yes = if_true;
  const Dual<R> no = if_false;
  return {select(condition, yes.value, no.value), select(condition, yes.slope, no.slope)};
}

ATTN_DETAIL_DUAL_OR_PLAIN Dual<R> fmax(A a, B b) { return select(a < b, b, a); }
ATTN_DETAIL_DUAL_OR_PLAIN Dual<R> fmin(A a, B b) { return select(b < a, b, a); }

ATTN_DETAIL_DUAL_OR_PLAIN Dual<R> pow(A base, B exponent) {
  const Dual<R> x = base;
  const Dual<R> y = exponent;
  const R power = std::pow(x.value, y.value);
  return {power, (x.slope == 0 ? 0 : x.slope * y.value * std::pow(x.value, y.value - 1)) +
                     (y.slope == 0 ? 0 : y.slope * power * std::log(x.value))};
}

#undef ATTN_DETAIL_DUAL_OR_PLAIN

}  // namespace attn::math

/// Without this, every limit that a modifier asks of its score's type would be 0.
template <class R>
struct std::numeric_limits<attn::math::Dual<R>> : std::numeric_limits<R> {
  static constexpr attn::math::Dual<R> min() noexcept { return numeric_limits<R>::min(); }
  static constexpr attn::math::Dual<R> max() noexcept { return numeric_limits<R>::max(); }
  static constexpr attn::math::Dual<R> lowest() noexcept { return numeric_limits<R>::lowest(); }
  static constexpr attn::math::Dual<R> epsilon() noexcept { return numeric_limits<R>::epsilon(); }
  static constexpr attn::math::Dual<R> infinity() noexcept { return numeric_limits<R>::infinity(); }
};
