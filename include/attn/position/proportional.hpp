#pragma once

#include <cmath>

#include "attn/core/error.hpp"
#include "attn/position/rope_pair.hpp"

namespace attn::position {

/// A scaling for `Rope` that stops the slow pairs: only the fastest `share` of them turn.
///
/// Formula: f' = f / factor for pairs below floor(share * dim / 2), else 0.
///
/// Paper: Barbero et al., "Round and Round We Go!", 2024, arXiv:2410.06205, as p-RoPE.
///
/// Pitfall: partial rotary also turns fewer pairs, but spreads them over the whole range of frequencies.
struct Proportional {
  double share = 1.0;
  double factor = 1.0;

  double operator()(const RopePair& pair) const {
    detail::check_factor("Proportional", factor);
    if (std::isnan(share) || share < 0 || share > 1) {
      detail::fail<ArgumentError>("position::Proportional: share is ", share, "; expected 0 to 1");
    }
    return pair.index < std::floor(share * pair.dim / 2) ? pair.frequency / factor : 0;
  }
};

}  // namespace attn::position
