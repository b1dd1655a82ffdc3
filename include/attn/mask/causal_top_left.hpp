#pragma once

#include "attn/core/macros.hpp"
#include "attn/core/site.hpp"
#include "attn/mask/causal.hpp"

namespace attn::mask {

/// PyTorch's `is_causal`: the triangle starts at the first query and position 0, however many keys there are.
///
/// Formula: visible when k_pos <= q_index.
///
/// Pitfall: a lone query sees the first key alone, so cached decoding needs `Causal`. Position encoders still
/// see the queries at the last positions; `Causal` with `.q_start = 0` moves them too.
struct CausalTopLeft {
  ATTN_HD bool operator()(Site s) const { return s.k_pos <= s.q_index; }

  ATTN_HD static Coverage classify(TileBounds tile) {
    tile.q_pos = tile.q_index;
    return Causal::classify(tile);
  }
};

}  // namespace attn::mask
