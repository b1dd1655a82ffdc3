#pragma once

#include "attn/core/macros.hpp"
#include "attn/core/math.hpp"

namespace attn::select {

/// Has a `Blend` recompute equally many of each chunk's first tokens, which had the least context.
///
/// Score: minus the index in the chunk. A chunk that opens the text lacks no context, so it comes last.
///
/// Paper: Hu et al., "EPIC", 2025, arXiv:2410.15332, which takes a fixed count from each chunk.
struct FirstTokens {
  ATTN_HD float operator()(const auto& token) const {
    const auto index = token.index_in_chunk();
    const bool opens_text = token.position() - index == token.first_position();
    return opens_text ? -detail::kInfinity<float> : -static_cast<float>(index);
  }
};

}  // namespace attn::select
