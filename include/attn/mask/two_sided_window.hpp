#pragma once

#include <cstdint>

#include "attn/core/macros.hpp"
#include "attn/core/site.hpp"
#include "attn/mask/detail/checks.hpp"
#include "attn/mask/detail/distance.hpp"

namespace attn::mask {

/// Lets each query see its neighbours on both sides.
///
/// Formula: visible when |q_pos - k_pos| < width.
///
/// Pitfall: `width` counts one side and the query itself, so a query sees 2 width - 1 keys.
struct TwoSidedWindow {
  std::int64_t width;

  ATTN_HD bool operator()(Site s) const { return detail::is_nearer_than(width, s); }

  ATTN_HD Coverage classify(const TileBounds& tile) const {
    return detail::TileOffsets(tile).within(1 - width, width - 1);
  }

  template <class Backend>
  TwoSidedWindow bind(const Backend& /*backend*/, const Problem& /*problem*/) const {
    detail::check_mask_width("mask::TwoSidedWindow", width);
    return *this;
  }
};

}  // namespace attn::mask
