#pragma once

#include <algorithm>
#include <cstdint>

#include "attn/core/shape.hpp"
#include "attn/core/site.hpp"
#include "attn/core/source.hpp"
#include "attn/cpu/build.hpp"
#include "attn/cpu/narrow.hpp"
#include "attn/cpu/wide.hpp"

namespace attn::detail::cpu {
inline namespace ATTN_DETAIL_BUILD {

/// True if the queries fill most of `Wide`'s lanes. The layouts round differently, so this reads only what
/// batching and threading cannot change.
inline bool prefers_wide(const Problem& problem) {
  const std::int64_t group = problem.heads / problem.kv_heads;
  const std::int64_t strips = round_up(ceil_div(problem.queries, Wide::kStripRows) * group, Wide::kStrips);
  return 10 * problem.queries * group >= 7 * strips * Wide::kStripRows;
}

/// Multiply-adds without a mask; a key also counts as a few rows, since reading it costs as much.
inline double work(const Problem& p) {
  const auto rows = static_cast<double>(p.heads * p.queries + 4 * p.kv_heads);
  return static_cast<double>(p.batch) * rows * static_cast<double>(p.keys * (p.dim + p.value_dim));
}

/// A head's keys fall into segments, each summed in float and then joined in double, in order. That bounds
/// the rounding error at any length, and gives the same bits whether one thread takes all segments or many
/// share them. The length depends on the head's own size and key count alone.
struct Segments {
  static constexpr std::int64_t kLeastKeys = 10 * kMostTileKeys;
  static constexpr std::int64_t kMost = 128;

  /// Smaller heads have logits so exact that a tile's float sum would be the larger error. Their segments are
  /// as short as the head is wide, which is slower, and are never shared.
  static constexpr std::int64_t kLeastDim = 16;

  Segments(std::int64_t key_count, std::int64_t dim)
      : keys(key_count),
        length(dim < kLeastDim ? dim : std::max(kLeastKeys, round_up(ceil_div(keys, kMost), kMostTileKeys))) {
  }

  /// The most segments of one head that threads may share.
  static std::int64_t most_shared(const Problem& problem) {
    return problem.dim < kLeastDim ? 1 : std::min(kMost, ceil_div(problem.keys, kLeastKeys));
  }

  std::int64_t count() const { return ceil_div(keys, length); }

  Range operator[](std::int64_t segment) const {
    return {static_cast<std::int32_t>(segment * length),
            static_cast<std::int32_t>(std::min(keys, (segment + 1) * length) - 1)};
  }

  std::int64_t keys;
  std::int64_t length;
};

/// How the query rows of each KV head, those of its whole group, are cut into blocks of panels.
template <class Layout>
struct Blocking {
  /// A block reads each tile once, so more rows mean less traffic; at 128, its queries and sums still fit L2.
  static constexpr std::int64_t kMostPanels = 128 / Layout::kRows;

  /// Wide blocks shrink until there are `wanted` in all. Narrow ones never do: that would read K and V twice.
  Blocking(const Problem& problem, std::int32_t first, std::int64_t wanted)
      : first_sequence(first),
        kv_heads(problem.kv_heads),
        heads(problem.batch * problem.kv_heads),
        strips(ceil_div(problem.queries, Layout::kStripRows) * (problem.heads / problem.kv_heads)) {
    const std::int64_t all = ceil_div(strips, Layout::kStrips);
    const std::int64_t fair = Layout::kLooksAhead ? all : std::min(all, heads * all / wanted);
    panels = static_cast<int>(std::clamp<std::int64_t>(fair, 1, kMostPanels));
    per_head = ceil_div(all, panels);
  }

  Head head(std::int64_t flat) const {
    return {first_sequence + static_cast<std::int32_t>(flat / kv_heads),
            static_cast<std::int32_t>(flat % kv_heads)};
  }

  std::int32_t first_sequence;
  std::int64_t kv_heads;
  std::int64_t heads;   ///< KV heads in the whole batch
  std::int64_t strips;  ///< per KV head
  int panels;           ///< per block
  std::int64_t per_head;
};

}  // namespace ATTN_DETAIL_BUILD
}  // namespace attn::detail::cpu
