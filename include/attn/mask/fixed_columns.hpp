#pragma once

#include <cstdint>

#include "attn/core/macros.hpp"
#include "attn/core/site.hpp"
#include "attn/mask/detail/checks.hpp"
#include "attn/mask/strided.hpp"

namespace attn::mask {

/// Lets all queries see the same keys: every `stride`th position, from 0.
///
/// Formula: visible when k_pos mod stride = 0.
///
/// Paper: Child et al., "Generating Long Sequences with Sparse Transformers", 2019, arXiv:1904.10509.
///
/// Pitfall: the paper's fixed pattern takes the last columns of each stride, and adds the query's own block.
class FixedColumns {
 public:
  explicit FixedColumns(std::int64_t stride)
      : from_zero_(detail::mask_parameter("mask::FixedColumns", "stride", stride, 1)) {}

  ATTN_HD bool operator()(Site s) const { return from_zero_(Site{.k_pos = s.k_pos}); }

  ATTN_HD Coverage classify(const TileBounds& tile) const {
    return from_zero_.classify(TileBounds{.k_pos = tile.k_pos});
  }

 private:
  Strided from_zero_;
};

}  // namespace attn::mask
