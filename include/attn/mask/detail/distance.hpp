#pragma once

#include <cstdint>

#include "attn/core/macros.hpp"
#include "attn/core/shape.hpp"
#include "attn/core/site.hpp"

namespace attn::detail {

/// Whether |q_pos - k_pos| < width. It works in 32 bits, which vectorise, and unsigned, so nothing overflows.
ATTN_HD ATTN_DETAIL_INLINE bool is_nearer_than(std::int64_t width, Site s) {
  const auto reach = static_cast<std::uint32_t>(smaller<std::int64_t>(width - 1, UINT32_MAX));
  const auto later = static_cast<std::uint32_t>(larger(s.q_pos, s.k_pos));
  return later - static_cast<std::uint32_t>(smaller(s.q_pos, s.k_pos)) <= reach;
}

/// The values of q_pos - k_pos in a tile. Its ranges give every one from `min` to `max`.
struct TileOffsets {
  std::int64_t min;
  std::int64_t max;

  ATTN_HD explicit TileOffsets(const TileBounds& tile)
      : min(std::int64_t{tile.q_pos.min} - tile.k_pos.max),
        max(std::int64_t{tile.q_pos.max} - tile.k_pos.min) {}

  /// How many of them lie from `first` to `last`.
  ATTN_HD Coverage within(std::int64_t first, std::int64_t last) const {
    if (max < first || min > last) return Coverage::Empty;
    return min >= first && max <= last ? Coverage::Full : Coverage::Partial;
  }
};

}  // namespace attn::detail
