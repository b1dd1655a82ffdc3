#pragma once

#include "attn/core/macros.hpp"
#include "attn/core/site.hpp"

namespace attn::mask {

/// Hides the future.
///
/// Formula: visible when k_pos <= q_pos.
///
/// Pitfall: with fewer queries than keys, queries sit at the last positions, as cached decoding needs.
/// PyTorch's `is_causal` puts them at the first; that is `CausalTopLeft`.
struct Causal {
  ATTN_HD bool operator()(Site s) const { return s.k_pos <= s.q_pos; }

  ATTN_HD static Coverage classify(const TileBounds& tile) {
    if (tile.k_pos.min > tile.q_pos.max) return Coverage::Empty;
    return tile.k_pos.max <= tile.q_pos.min ? Coverage::Full : Coverage::Partial;
  }
};

}  // namespace attn::mask
