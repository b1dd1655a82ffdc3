#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "attn/core/error.hpp"
#include "attn/core/policy.hpp"
#include "attn/core/rotation.hpp"

namespace attn::detail {

template <class R>
std::vector<double> angles_at_one(const R& rotation) {
  std::vector<double> angles(static_cast<std::size_t>(rotation.pairing().dim / 2));
  std::int32_t pair = 0;
  for (double& angle : angles) angle = angle_of(rotation, pair++, {.position = 1});
  return angles;
}

/// Each pair's radians per position in a text of `length` tokens. None for a rotation with a `fingerprint()`,
/// whose angles the host may be unable to read.
template <class R>
std::vector<double> frequencies_at(const R& rotation, [[maybe_unused]] std::int64_t length) {
  if constexpr (requires { rotation.fingerprint(); }) {
    if (!follows_length(rotation)) return {};
    fail<ArgumentError>(
        "chunk: the rotation follows the length, and its fingerprint() hides its frequencies; expected one "
        "that is fixed at the text's length");
  } else {
    if constexpr (requires { rotation.follows_length(); }) {
      const HostLender tables;
      const Problem problem{1, 1, 1, length, length, rotation.pairing().dim, 0, length};
      if (rotation.follows_length()) return angles_at_one(bind_policy(rotation, tables, problem));
    }
    return angles_at_one(rotation);
  }
}

/// The first pair in which two lists of one size differ, or that size. Another machine's `pow` may have
/// rounded a stored chunk's otherwise.
inline std::size_t first_other_frequency(const std::vector<double>& a, const std::vector<double>& b) {
  std::size_t pair = 0;
  while (pair < a.size() && std::fabs(a[pair] - b[pair]) <= 1e-13 * std::fabs(b[pair])) ++pair;
  return pair;
}

}  // namespace attn::detail
