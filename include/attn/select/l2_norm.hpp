#pragma once

#include <cmath>
#include <cstdint>

#include "attn/core/macros.hpp"

namespace attn::select {

/// Keeps the shortest keys, which tend to draw the most attention. It reads no attention weights.
///
/// Score: -|key|. A model's first `whole_layers` layers keep everything, since the rule does not hold there.
///
/// Paper: Devoto et al., "A Simple and Effective L2 Norm-Based Strategy for KV Cache Compression", 2024,
/// arXiv:2406.11430.
///
/// Pitfall: it is the small norms that stay.
struct L2Norm {
  std::int64_t whole_layers = 2;

  bool spares(std::int32_t layer) const { return layer < whole_layers; }

  ATTN_HD float operator()(const auto& token) const {
    float squares = 0;
    for (std::int32_t c = 0; c < token.dim(); ++c) {
      const float channel = token.key(c);
      squares += channel * channel;
    }
    return -std::sqrt(squares);
  }
};

}  // namespace attn::select
