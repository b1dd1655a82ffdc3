#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <utility>

#include "attn/core/error.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/policy.hpp"
#include "attn/core/shape.hpp"
#include "attn/core/site.hpp"
#include "attn/core/tensor.hpp"
#include "attn/mask/detail/checks.hpp"

namespace attn {

namespace detail {

/// A block map has an entry for each square of this many queries and keys. It divides every kernel's tiles.
inline constexpr std::int32_t kScanBlock = 32;

/// The queries, or the keys, that were scanned: `count` consecutive positions from `start`.
struct ScannedAxis {
  std::int32_t start;
  std::int32_t count;

  ATTN_HD std::int64_t blocks() const { return ceil_div(count, kScanBlock); }

  ATTN_HD bool holds(Range positions) const {
    return positions.min >= start && positions.max <= start + (count - 1);
  }

  /// Whether positions that it holds have the indices that they had in the scan.
  ATTN_HD bool pairs(Range positions, Range indices) const {
    return positions.min - start == indices.min && positions.max - start == indices.max;
  }

  ATTN_HD Range blocks_of(Range positions) const {
    return {(positions.min - start) / kScanBlock, (positions.max - start) / kScanBlock};
  }
};

struct ScannedBlocks {
  const Coverage* blocks;  ///< null if the map says nothing about this call
  std::int32_t heads;
  ScannedAxis queries;
  ScannedAxis keys;
  bool positions_only;

  ATTN_HD Coverage classify(const TileBounds& tile) const {
    if (blocks == nullptr || !queries.holds(tile.q_pos) || !keys.holds(tile.k_pos)) return Coverage::Partial;
    if (!positions_only &&
        !(queries.pairs(tile.q_pos, tile.q_index) && keys.pairs(tile.k_pos, tile.k_index))) {
      return Coverage::Partial;
    }
    const Range rows = queries.blocks_of(tile.q_pos);
    const Range columns = keys.blocks_of(tile.k_pos);
    const std::int64_t head = std::int64_t{tile.batch} * heads + tile.head;
    const Coverage* entries = blocks + (head * queries.blocks() + rows.min) * keys.blocks();
    const Coverage first = entries[columns.min];
    if (first == Coverage::Partial) return first;
    ATTN_DETAIL_GPU_ROLL
    for (std::int32_t row = rows.min; row <= rows.max; ++row, entries += keys.blocks()) {
      ATTN_DETAIL_GPU_ROLL
      for (std::int32_t column = columns.min; column <= columns.max; ++column) {
        if (entries[column] != first) return Coverage::Partial;
      }
    }
    return first;
  }
};

/// The mask's own `classify` goes first: it is cheaper, and it knows tiles that the map does not.
template <class M>
ATTN_HD Coverage classify_scanned(const M& mask, const ScannedBlocks& map, const TileBounds& tile) {
  const Coverage own = classify(mask, tile);
  return own == Coverage::Partial ? map.classify(tile) : own;
}

template <class Bound>
struct BlockMapView {
  Bound mask;
  ScannedBlocks map;

  ATTN_HD ATTN_DETAIL_INLINE bool operator()(Site site) const { return mask(site); }
  ATTN_HD Coverage classify(const TileBounds& tile) const { return classify_scanned(mask, map, tile); }
};

}  // namespace detail

namespace mask {

/// What `mask::scan` returns: the mask, and which of its blocks are empty, partial or full. Copies share
/// them.
///
/// A call with another batch size or head count is refused. Wherever else a call differs from the scan, the
/// mask is asked about each site, as if it had not been scanned.
template <class M, class Space = Host>
class BlockMap {
 public:
  /// For `mask::scan`.
  BlockMap(M scanned, const Problem& problem, Tensor<Coverage, Space> blocks, detail::ScannedBlocks map)
      : mask_(std::move(scanned)),
        problem_(problem),
        blocks_(std::make_shared<const Tensor<Coverage, Space>>(std::move(blocks))),
        map_(map) {}

  /// [batch, heads, blocks of queries, blocks of keys].
  View<const Coverage, Space> blocks() const { return blocks_->view(); }

  ATTN_HD bool operator()(Site site) const { return mask_(site); }

  ATTN_HD Coverage classify(const TileBounds& tile) const {
    detail::check_readable<Space>("mask::BlockMap");
    const bool is_scanned = tile.batch < problem_.batch && tile.head < map_.heads &&
                            tile.kv_head == tile.head / (problem_.heads / problem_.kv_heads);
    return is_scanned ? detail::classify_scanned(mask_, map_, tile) : detail::classify(mask_, tile);
  }

  template <class B>
  auto bind(const B& backend, const Problem& problem) const {
    static_assert(std::same_as<Space, typename B::Space>,
                  "attn: the block map is not in the backend's memory; pass that backend to mask::scan");
    if (heads_of(problem) != heads_of(problem_)) {
      detail::fail<ShapeError>(
          "mask::BlockMap: it was scanned for [batch, heads, kv_heads] = ", heads_of(problem_),
          " and the call has ", heads_of(problem), "; expected the same");
    }
    detail::ScannedBlocks map = map_;
    // The mask's own bind may make another mask for other sizes, and a tile's bounds do not show its order.
    const bool is_like_scan = tokens_of(problem) == tokens_of(problem_) && problem.positions_rise;
    if (!map.positions_only && !is_like_scan) map.blocks = nullptr;
    auto bound = detail::bind_mask(mask_, backend, problem);
    return detail::BlockMapView<decltype(bound)>{bound, map};
  }

 private:
  static Shape heads_of(const Problem& problem) { return {problem.batch, problem.heads, problem.kv_heads}; }
  static Shape tokens_of(const Problem& problem) { return {problem.queries, problem.keys, problem.length}; }

  M mask_;
  Problem problem_;
  std::shared_ptr<const Tensor<Coverage, Space>> blocks_;
  detail::ScannedBlocks map_;
};

}  // namespace mask
}  // namespace attn
