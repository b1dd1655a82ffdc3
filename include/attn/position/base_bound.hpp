#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "attn/core/error.hpp"
#include "attn/core/math.hpp"
#include "attn/position/rope.hpp"

// How long a context RoPE's base can serve, after Men et al., "Base of RoPE Bounds Context Length", 2024,
// arXiv:2405.14591.

namespace attn {

namespace detail {

inline double sum_of_cosines(const std::vector<double>& frequencies, std::int64_t distance) {
  constexpr std::size_t kBlock = 8;  // a fixed count lets -O2 vectorise
  const auto steps = static_cast<double>(distance);
  double sums[kBlock] = {};
  std::size_t pair = 0;
  for (; pair + kBlock <= frequencies.size(); pair += kBlock) {
    for (std::size_t i = 0; i < kBlock; ++i) sums[i] += cos_sin(steps * frequencies[pair + i]).cos;
  }
  double sum = 0;
  for (; pair < frequencies.size(); ++pair) sum += cos_sin(steps * frequencies[pair]).cos;
  for (const double part : sums) sum += part;
  return sum;
}

inline void check_context(const char* operation, const char* name, std::int64_t length) {
  if (length < 1 || length > INT32_MAX) {
    fail<ArgumentError>("position::", operation, ": ", name, " is ", length, "; expected 1 to ", INT32_MAX);
  }
}

}  // namespace detail

namespace position {

/// The sum over pairs of cos(distance * frequency). It is proportional to how much more a query is expected
/// to score a similar key than a random one, that far away.
inline double similarity_advantage(const Rope& rope, std::int64_t distance) {
  return detail::sum_of_cosines(rope.frequencies(), distance);
}

/// The first distance at which the advantage is negative, or `limit` if none below it is. A rotation that
/// follows the length is taken at `limit`.
inline std::int64_t supported_length(const Rope& rope, std::int64_t limit) {
  detail::check_context("supported_length", "limit", limit);
  const Rope fixed = rope.at_length(limit);
  std::int64_t distance = 0;
  while (distance < limit && similarity_advantage(fixed, distance) >= 0) ++distance;
  return distance;
}

/// The least base with two significant digits, from 100, that supports `length` when `dim` dimensions turn.
///
/// Pitfall: support is not monotone in the base, so bisection fails, and a larger base may fall short.
inline double base_lower_bound(std::int64_t length, std::int64_t dim = 128) {
  detail::check_context("base_lower_bound", "length", length);
  constexpr int kDecades = 28;
  double unit = 10;
  for (int decade = 0; decade < kDecades; ++decade, unit *= 10) {
    for (int digits = 10; digits < 100; ++digits) {
      const Rope rope{{.dim = dim, .base = digits * unit}};
      std::int64_t distance = length - 1;  // a base that fails mostly fails far away
      while (distance > 0 && similarity_advantage(rope, distance) >= 0) --distance;
      if (distance == 0) return digits * unit;
    }
  }
  detail::fail<ArgumentError>("position::base_lower_bound: no base below ", 10 * unit, " supports length ",
                              length, " with dim ", dim, "; expected a shorter length or a larger dim");
}

}  // namespace position
}  // namespace attn
