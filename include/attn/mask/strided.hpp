#pragma once

#include <cstdint>

#include "attn/core/macros.hpp"
#include "attn/core/site.hpp"
#include "attn/mask/detail/checks.hpp"
#include "attn/mask/detail/distance.hpp"
#include "attn/mask/detail/divisor.hpp"

namespace attn::mask {

/// Lets each query see every `stride`th position, counted from its own in both directions.
///
/// Formula: visible when (q_pos - k_pos) mod stride = 0.
///
/// Paper: Child et al., "Generating Long Sequences with Sparse Transformers", 2019, arXiv:1904.10509.
///
/// Pitfall: it sees the future unless joined with `Causal`. A stride shorter than a tile leaves no tile
/// empty.
class Strided {
 public:
  explicit Strided(std::int64_t stride)
      : stride_(detail::mask_parameter("mask::Strided", "stride", stride, 1)) {}

  ATTN_HD bool operator()(Site s) const { return stride_.remainder(s.q_pos) == stride_.remainder(s.k_pos); }

  ATTN_HD Coverage classify(const TileBounds& tile) const {
    const detail::TileOffsets offsets(tile);
    std::int32_t to_multiple = stride_.remainder(tile.k_pos.max) - stride_.remainder(tile.q_pos.min);
    if (to_multiple < 0) to_multiple += stride_.value();
    if (offsets.min + to_multiple > offsets.max) return Coverage::Empty;
    return offsets.min == offsets.max || stride_.value() == 1 ? Coverage::Full : Coverage::Partial;
  }

 private:
  detail::PositionDivisor stride_;
};

}  // namespace attn::mask
