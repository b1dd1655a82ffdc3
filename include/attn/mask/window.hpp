#pragma once

#include <cstdint>

#include "attn/core/macros.hpp"
#include "attn/core/site.hpp"
#include "attn/mask/detail/checks.hpp"
#include "attn/mask/detail/distance.hpp"

namespace attn::mask {

/// Lets each query see the latest `width` positions.
///
/// Formula: visible when 0 <= q_pos - k_pos < width.
///
/// Paper: Jiang et al., "Mistral 7B", 2023, arXiv:2310.06825.
///
/// Pitfall: `width` includes the query's own position, so FlashInfer's `window_left` equals `width - 1`.
struct Window {
  std::int64_t width;

  ATTN_HD bool operator()(Site s) const { return s.k_pos <= s.q_pos && detail::is_nearer_than(width, s); }

  ATTN_HD Coverage classify(const TileBounds& tile) const {
    return detail::TileOffsets(tile).within(0, width - 1);
  }

  template <class Backend>
  Window bind(const Backend& /*backend*/, const Problem& /*problem*/) const {
    detail::check_mask_width("mask::Window", width);
    return *this;
  }
};

}  // namespace attn::mask
