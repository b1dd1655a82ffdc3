#pragma once

#include <algorithm>
#include <cstdint>
#include <numbers>

#include "attn/core/error.hpp"

namespace attn::position {

/// Llama 3's scaling of RoPE's frequencies, as in `Rope{{.dim = 128, .base = 5e5}, Llama3{}}`. Fast pairs
/// stay, slow pairs are divided by `factor`. The defaults are Llama 3.1's.
///
/// Formula: f' = f * (u + (1 - u) / factor), where u = clamp((turns - low) / (high - low), 0, 1) and `turns`
/// is how often the pair goes round in `trained_length` positions.
///
/// Pitfall: the ramp runs over turns, not over the pair's index as YaRN's does.
struct Llama3 {
  double factor = 8.0;
  double low_freq_factor = 1.0;
  double high_freq_factor = 4.0;
  std::int64_t trained_length = 8192;

  double operator()(double frequency) const {
    const bool valid = factor >= 1 && low_freq_factor < high_freq_factor && trained_length >= 1;
    if (!valid) {
      detail::fail<ArgumentError>("position::Llama3: factor is ", factor, ", low_freq_factor ",
                                  low_freq_factor, ", high_freq_factor ", high_freq_factor,
                                  " and trained_length ", trained_length,
                                  "; expected factor >= 1, low < high and trained_length >= 1");
    }
    const double turns = static_cast<double>(trained_length) * frequency / (2 * std::numbers::pi);
    const double kept =
        std::clamp((turns - low_freq_factor) / (high_freq_factor - low_freq_factor), 0.0, 1.0);
    return frequency * (kept + (1 - kept) / factor);
  }
};

}  // namespace attn::position
