#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "attn/core/error.hpp"
#include "attn/position/rope_pair.hpp"

namespace attn::position {

/// Static NTK-aware scaling for `Rope`: a larger base, which leaves the fastest pair as it is and divides the
/// slowest by `factor`.
///
/// Formula: base' = base * factor^(dim / (dim - 2)).
///
/// Paper: described in Peng et al., "YaRN", 2023, arXiv:2309.00071.
///
/// Pitfall: base * factor, without the exponent, also runs.
struct Ntk {
  double factor = 1.0;

  double operator()(const RopePair& pair) const {
    detail::check_factor("Ntk", factor);
    if (pair.dim <= 2) {
      detail::fail<ArgumentError>("position::Ntk: dim is ", pair.dim, "; expected 4 or more");
    }
    return pair.frequency * std::pow(factor, -2.0 * pair.index / (pair.dim - 2));
  }
};

/// `Ntk` with a factor that grows with the sequence, and is 1 up to the trained length.
///
/// Formula: at length n, Ntk's factor is factor * max(n, trained_length) / trained_length - factor + 1.
///
/// Pitfall: every key's angle changes as n grows. A cache here keeps its keys unrotated and turns them anew,
/// where transformers leaves them, so the two decode differently beyond the trained length.
struct DynamicNtk {
  double factor = 1.0;
  std::int64_t trained_length = 0;

  Ntk at_length(std::int64_t length) const {
    detail::check_factor("DynamicNtk", factor);
    detail::check_trained_length("DynamicNtk", trained_length);
    const auto excess = static_cast<double>(std::max(length, trained_length) - trained_length);
    return Ntk{1 + factor * excess / static_cast<double>(trained_length)};
  }
};

}  // namespace attn::position
