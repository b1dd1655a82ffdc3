#pragma once

#include <cstdint>

#include "attn/core/macros.hpp"
#include "attn/core/policy.hpp"
#include "attn/core/shape.hpp"
#include "attn/core/site.hpp"
#include "attn/core/source.hpp"
#include "attn/cuda/launch.hpp"
#include "attn/cuda/plan.hpp"
#include "attn/cuda/simt.hpp"

namespace attn::detail::gpu {

template <class C>
ATTN_DETAIL_DEVICE Range query_positions(const C& call, Head keys, std::int32_t head, Range tokens) {
  const std::int32_t first = call.query_position(keys, head, tokens.min);
  if (!call.q_positions.table.given()) return {first, first + (tokens.max - tokens.min)};
  Range range{first, first};
  ATTN_DETAIL_GPU_ROLL
  for (std::int32_t token = tokens.min; token < tokens.max;) {
    const std::int32_t position = call.q_positions(call.local(keys.batch), head, ++token);
    range = {smaller(range.min, position), larger(range.max, position)};
  }
  return range;
}

/// What the mask says of a block's queries against some keys, over all of the block's heads.
template <class C>
ATTN_DETAIL_DEVICE Coverage coverage(const C& call, Head head, QueryBlock block, Range keys) {
  TileBounds tile{.batch = head.batch,
                  .head = block.first_head,
                  .kv_head = head.kv_head,
                  .k_pos = position_range(call.source, head, keys),
                  .q_index = {block.first_token, block.first_token + block.tokens - 1},
                  .k_index = keys};
  bool any = false;
  bool all = true;
  ATTN_DETAIL_GPU_ROLL
  for (; tile.head < block.first_head + block.heads; ++tile.head) {
    tile.q_pos = query_positions(call, head, tile.head, tile.q_index);
    const Coverage one = detail::classify(call.mask, tile);
    any = any || one != Coverage::Empty;
    all = all && one == Coverage::Full;
  }
  return all ? Coverage::Full : (any ? Coverage::Partial : Coverage::Empty);
}

/// A tile to visit.
struct Step {
  std::int32_t tile = -1;
  bool full = false;

  ATTN_DETAIL_DEVICE bool exists() const { return tile >= 0; }
};

/// Goes through the tiles that are not empty. Each lane classifies one of the next 32, so that asking costs
/// next to nothing. Every warp does the same and gets the same answers, so they need not meet. While all are
/// empty, each lane takes ever more tiles at once, so a window's cost does not grow with the text.
class Walk {
 public:
  ATTN_DETAIL_DEVICE explicit Walk(Span tiles) : base_(tiles.begin - kWarp), end_(tiles.end) {}

  /// `classify(first, last)` is asked about those tiles together.
  template <class Classify>
  ATTN_DETAIL_DEVICE Step next(const Classify& classify) {
    for (std::int32_t leap = 1; waiting_ == 0;) {
      const std::int32_t left = end_ - kWarp - base_;
      if (left <= 0) return {};
      // Every lane gets a share, since one that reads a table of positions pays for each tile.
      leap = larger(1, smaller(leap, left / kWarp));
      const std::int32_t first = base_ + kWarp + lane() * leap;
      const Coverage own = lane() < left ? classify(first, first + leap - 1) : Coverage::Empty;
      const std::uint32_t seen = simt::ballot(own != Coverage::Empty);
      if (seen == 0) {
        base_ += kWarp * leap;
        leap *= 4;
      } else if (leap > 1) {
        base_ += simt::lowest_bit(seen) * leap;
        leap = (leap + kWarp - 1) / kWarp;
      } else {
        base_ += kWarp;
        waiting_ = seen;
        full_ = simt::ballot(own == Coverage::Full);
      }
    }
    const int place = simt::lowest_bit(waiting_);
    waiting_ &= waiting_ - 1;
    return {base_ + place, (full_ >> place & 1U) != 0};
  }

 private:
  std::int32_t base_;
  std::int32_t end_;
  std::uint32_t waiting_ = 0;
  std::uint32_t full_ = 0;
};

}  // namespace attn::detail::gpu
