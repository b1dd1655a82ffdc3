#pragma once

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <limits>
#include <random>
#include <vector>

#include "attn/core/tensor.hpp"
#include "attn/core/transfer.hpp"

TYPE_TO_STRING(attn::bf16);
TYPE_TO_STRING(attn::f16);

inline constexpr float kInf = std::numeric_limits<float>::infinity();
inline constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

template <class T = float>
attn::Tensor<T> tensor(const attn::Shape& shape, std::initializer_list<double> values) {
  attn::Tensor<T> result(shape);
  REQUIRE(result.size() == static_cast<std::int64_t>(values.size()));
  std::transform(values.begin(), values.end(), result.begin(),
                 [](double x) { return attn::detail::convert<T>(x); });
  return result;
}

template <class T = float>
attn::Tensor<T> filled(const attn::Shape& shape, double value) {
  attn::Tensor<T> result(shape);
  std::fill(result.begin(), result.end(), attn::detail::convert<T>(value));
  return result;
}

template <class T = float>
attn::Tensor<T> noise(const attn::Shape& shape, std::uint32_t seed, float spread = 1, float mean = 0) {
  std::mt19937 random(seed);
  std::normal_distribution<float> normal(mean, spread);
  attn::Tensor<T> result(shape);
  for (T& x : result) x = static_cast<T>(normal(random));
  return result;
}

template <attn::TensorLike X>
std::vector<typename X::Value> elements(const X& x) {
  const auto copy = attn::to_host(x);
  return {copy.begin(), copy.end()};
}

template <attn::TensorLike X, attn::TensorLike Y>
bool same_bits(const X& x, const Y& y) {
  const auto a = attn::to_host(x);
  const auto b = attn::to_host(y);
  return a.shape() == b.shape() && (a.size() == 0 || std::memcmp(a.data(), b.data(), a.bytes()) == 0);
}

/// The largest absolute difference. Equal infinities differ by 0; a NaN or another length by infinity.
template <class A, class B>
double max_gap(const std::vector<A>& a, const std::vector<B>& b) {
  double worst = a.size() == b.size() ? 0 : kInf;
  for (std::size_t i = 0; i < std::min(a.size(), b.size()); ++i) {
    const auto x = attn::detail::convert<double>(a[i]);
    const auto y = attn::detail::convert<double>(b[i]);
    const double gap = x == y ? 0 : std::fabs(x - y);
    worst = std::isnan(gap) ? kInf : std::max(worst, gap);
  }
  return worst;
}

template <attn::TensorLike X, attn::TensorLike Y>
double max_gap(const X& x, const Y& y) {
  return x.shape() == y.shape() ? max_gap(elements(x), elements(y)) : kInf;
}

template <attn::TensorLike X>
double max_gap(const X& x, const std::vector<double>& expected) {
  return max_gap(elements(x), expected);
}
