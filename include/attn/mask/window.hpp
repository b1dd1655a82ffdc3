#pragma once

#include <cstdint>

#include "attn/core/error.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/site.hpp"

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

  ATTN_HD bool operator()(Site s) const {
    const auto reach = static_cast<std::int32_t>(width < INT32_MAX ? width : INT32_MAX);  // 32 bits vectorise
    return s.k_pos <= s.q_pos && s.q_pos - s.k_pos < reach;
  }

  ATTN_HD Coverage classify(const TileBounds& tile) const {
    const std::int64_t nearest = std::int64_t{tile.q_pos.min} - tile.k_pos.max;
    const std::int64_t farthest = std::int64_t{tile.q_pos.max} - tile.k_pos.min;
    if (farthest < 0 || nearest >= width) return Coverage::Empty;
    return nearest >= 0 && farthest < width ? Coverage::Full : Coverage::Partial;
  }

  template <class Backend>
  Window bind(const Backend& /*backend*/, const Problem& /*problem*/) const {
    if (width < 1) detail::fail<ArgumentError>("mask::Window: width is ", width, "; expected 1 or more");
    return *this;
  }
};

}  // namespace attn::mask
