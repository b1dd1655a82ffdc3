#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "attn/core/macros.hpp"
#include "attn/core/shape.hpp"
#include "attn/core/site.hpp"
#include "attn/mask/detail/checks.hpp"
#include "attn/mask/detail/runs.hpp"

namespace attn {

namespace detail {

struct GlobalView {
  RunFinder finder;

  ATTN_HD ATTN_DETAIL_INLINE std::int32_t label(std::int32_t /*batch*/, std::int32_t position) const {
    return finder.label(0, position);
  }

  ATTN_HD ATTN_DETAIL_INLINE static bool keeps_labels(std::int32_t query, std::int32_t key) {
    return larger(query, key) != kNoLabel;
  }

  ATTN_HD ATTN_DETAIL_INLINE bool operator()(Site s) const {
    return keeps_labels(label(s.batch, s.q_pos), label(s.batch, s.k_pos));
  }

  ATTN_HD Coverage classify(const TileBounds& tile) const {
    return larger(finder.labelled(0, tile.q_pos), finder.labelled(0, tile.k_pos));
  }
};

ATTN_DETAIL_ON_USE
LabelRuns global_runs(const char* mask, std::vector<std::int64_t> positions) {
  std::sort(positions.begin(), positions.end());
  positions.erase(std::unique(positions.begin(), positions.end()), positions.end());
  LabelRuns runs;
  for (const std::int64_t given : positions) {
    const std::int32_t position = mask_parameter(mask, "a global position", given, 0, INT32_MAX - 1);
    runs.from(position, 0);
    runs.from(position + 1, kNoLabel);
  }
  return runs;
}

}  // namespace detail

namespace mask {

/// Tokens that see everything and that everything sees. Join it to a local mask with `|`.
///
/// Formula: visible when q_pos or k_pos is one of `positions`.
///
/// Paper: Beltagy et al., "Longformer: The Long-Document Transformer", 2020, arXiv:2004.05150.
///
/// Pitfall: a global query sees the future too; a decoder needs `Causal{} & (local | Global{...})`.
class Global : public detail::RunMask<detail::GlobalView> {
 public:
  ATTN_DETAIL_ON_USE
  explicit Global(std::vector<std::int64_t> positions)
      : RunMask("mask::Global", {detail::global_runs("mask::Global", std::move(positions))}) {}
};

}  // namespace mask
}  // namespace attn
