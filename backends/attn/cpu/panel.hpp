#pragma once

#include <cstdint>

#include "attn/core/site.hpp"
#include "attn/cpu/build.hpp"
#include "attn/cpu/rows.hpp"
#include "attn/cpu/simd.hpp"

// A panel is the set of query rows that one register block works on. It is made of strips. A strip holds
// queries of a single head, so that a policy sees one head across a vector, unless a head has too few to fill
// it. `Wide` and `Narrow` are the two layouts of a panel; the loops above them are the same.

namespace attn::detail::cpu {
inline namespace ATTN_DETAIL_BUILD {

/// The query half of a panel's sites. Lanes past the last query repeat it, so policies see only real sites.
template <class Layout>
struct PanelSites {
  std::int32_t q_pos[Layout::kRows];
  std::int32_t q_index[Layout::kRows];
  std::int32_t head[Layout::kRows];
  TileBounds bounds[Layout::kStrips];  ///< the query ranges of each strip, and its first head
  int lanes[Layout::kStrips];          ///< how many of each are real
  int strips;                          ///< how many are in use
  bool mixes_heads;                    ///< within a strip
};

/// The key half. Lanes past the last key repeat it.
struct TileSites {
  std::int32_t k_pos[kMostTileKeys];
  std::int32_t k_index[kMostTileKeys];
};

/// The online softmax of one panel, an entry per row.
struct Softmax {
  float* peak;   ///< the largest logit so far; it starts at the lowest float, so no step subtracts infinities
  float* total;  ///< the sum of exp(logit - peak)
  float* sums;   ///< the sum of exp(logit - peak) * value
};

/// A final weight. A row that is padding, or sees no key, comes with an `lse` of infinity and weighs nothing.
ATTN_DETAIL_INLINE Floats weight_from(Floats logit, Floats lse) {
  const Floats gap = logit - lse;
  const Ints is_hidden = (lse == kInfinity<float>) | (logit == -kInfinity<float>);
  return is_hidden ? Floats{} : (gap > 88.0F ? splat(kInfinity<float>) : exp(gap));
}

}  // namespace ATTN_DETAIL_BUILD
}  // namespace attn::detail::cpu
