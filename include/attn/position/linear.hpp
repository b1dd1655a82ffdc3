#pragma once

#include "attn/position/rope_pair.hpp"

namespace attn::position {

/// Linear position interpolation, a scaling for `Rope`: a longer text is squeezed into the trained angles.
///
/// Formula: f' = f / factor.
///
/// Paper: Chen et al., "Extending Context Window of Large Language Models via Positional Interpolation",
/// 2023, arXiv:2306.15595.
///
/// Pitfall: dividing integer positions by the factor gives neighbours the same angle.
struct Linear {
  double factor = 1.0;

  double operator()(double frequency) const {
    detail::check_factor("Linear", factor);
    return frequency / factor;
  }
};

}  // namespace attn::position
