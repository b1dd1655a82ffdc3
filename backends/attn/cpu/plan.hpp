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

/// The lanes that a KV head's rows take in `Wide`'s panels, if each strip has one head, or below if not.
inline std::int64_t lanes_by_head(const Problem& p) {
  return round_up(round_up(p.queries, Wide::kStripRows) * (p.heads / p.kv_heads), Wide::kLeastRows);
}
inline std::int64_t lanes_mixed(const Problem& p) {
  return round_up(p.queries * (p.heads / p.kv_heads), Wide::kLeastRows);
}

/// Strips of several heads make policies slower, so they must save a tenth.
inline bool prefers_mixed_heads(const Problem& p) { return 10 * lanes_mixed(p) <= 9 * lanes_by_head(p); }

/// True if the queries fill most of `Wide`'s lanes. The layouts round differently, so this reads only what
/// batching and threading cannot change.
inline bool prefers_wide(const Problem& p) {
  // Longer rows spread `Narrow`'s sums across lanes over enough work, and a few of `Wide`'s tiles fill L2.
  constexpr std::int64_t kMostMixedDim = 256;
  const std::int64_t lanes =
      p.dim <= kMostMixedDim && prefers_mixed_heads(p) ? lanes_mixed(p) : lanes_by_head(p);
  return 10 * p.queries * (p.heads / p.kv_heads) >= 7 * lanes;
}

/// Pairs take whole panels, so on half of one they would round the weights and save nothing.
inline bool prefers_pairs(const Problem& p) {
  return prefers_wide(p) && 2 * p.queries * (p.heads / p.kv_heads) > Wide::kRows;
}

/// Multiply-adds without a mask; a key also counts as a few rows, since reading it costs as much.
inline double work(const Problem& p) {
  const auto rows = static_cast<double>(p.heads * p.queries + 4 * p.kv_heads);
  return static_cast<double>(p.batch) * rows * static_cast<double>(p.keys * (p.dim + p.value_dim));
}

/// A head's keys fall into segments, each summed in float and then joined in double, in order. That bounds
/// the rounding error at any length, and gives the same bits whether one thread takes all segments or many
/// share them. The length depends on the head's own size and key count alone, and in an invariant call not on
/// the count.
struct Segments {
  static constexpr std::int64_t kLeastKeys = 10 * kMostTileKeys;
  static constexpr std::int64_t kMost = 128;

  /// Smaller heads have logits so exact that a tile's float sum would be the larger error. Their segments are
  /// as short as the head is wide, which is slower, and are never shared.
  static constexpr std::int64_t kLeastDim = 16;

  Segments(std::int64_t key_count, std::int64_t dim, bool is_invariant)
      : keys(key_count),
        length(dim < kLeastDim ? dim
               : is_invariant  ? kLeastKeys
                               : std::max(kLeastKeys, round_up(ceil_div(keys, kMost), kMostTileKeys))) {}

  /// The most segments of one head that threads may share.
  static std::int64_t most_shared(const Problem& problem, bool is_invariant) {
    if (problem.dim < kLeastDim) return 1;
    const std::int64_t shortest = ceil_div(problem.keys, kLeastKeys);
    return is_invariant ? shortest : std::min(kMost, shortest);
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
  /// A block fetches and copies each tile once, so more rows mean less of that. Its queries and sums take up
  /// to half of a 512 KiB L2, beside two tiles. `Narrow` never has the rows to gain by more than the least.
  static std::int64_t most_panels(const Problem& p) {
    constexpr std::int64_t kFloats = 64 << 10;
    return std::clamp<std::int64_t>(kFloats / (p.dim + p.value_dim), 128, Layout::kStreams ? 128 : 512) /
           Layout::kRows;
  }

  /// Wide blocks shrink until there are `wanted` in all. Narrow ones never do: that would read K and V twice.
  Blocking(const Problem& problem, std::int32_t first, std::int64_t wanted, bool may_mix = true,
           std::int64_t most_rows = INT32_MAX)
      : first_sequence(first),
        kv_heads(problem.kv_heads),
        heads(problem.batch * problem.kv_heads),
        mixes_heads(Layout::kStripRows > 1 && may_mix && prefers_mixed_heads(problem)),
        strips(mixes_heads
                   ? ceil_div(problem.queries * (problem.heads / problem.kv_heads), Layout::kStripRows)
                   : ceil_div(problem.queries, Layout::kStripRows) * (problem.heads / problem.kv_heads)) {
    const std::int64_t all = ceil_div(strips, Layout::kStrips);
    const std::int64_t fair = Layout::kStreams ? all : std::min(all, heads * all / wanted);
    panels = static_cast<int>(
        std::clamp<std::int64_t>(fair, 1, std::min(most_panels(problem), most_rows / Layout::kRows)));
    per_head = ceil_div(all, panels);
  }

  Head head(std::int64_t flat) const {
    return {first_sequence + static_cast<std::int32_t>(flat / kv_heads),
            static_cast<std::int32_t>(flat % kv_heads)};
  }

  std::int32_t first_sequence;
  std::int64_t kv_heads;
  std::int64_t heads;   ///< KV heads in the whole batch
  bool mixes_heads;     ///< a strip goes through the group's heads, and then on to the next query
  std::int64_t strips;  ///< per KV head
  int panels;           ///< per block
  std::int64_t per_head;
};

}  // namespace ATTN_DETAIL_BUILD
}  // namespace attn::detail::cpu
