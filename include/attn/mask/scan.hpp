#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <type_traits>
#include <utility>

#include "attn/core/error.hpp"
#include "attn/core/lend.hpp"
#include "attn/core/loop.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/policy.hpp"
#include "attn/core/site.hpp"
#include "attn/core/tensor.hpp"
#include "attn/core/transfer.hpp"
#include "attn/mask/block_map.hpp"
#include "attn/mask/detail/checks.hpp"

namespace attn {

namespace mask {

/// The call that a mask is scanned for.
struct ScanOptions {
  std::int64_t batch = 1;
  std::int64_t heads = 1;
  std::optional<std::int64_t> kv_heads = {};  ///< `heads` unless given
  std::int64_t queries = 0;
  std::int64_t keys = 0;
  std::optional<std::int64_t> q_start = {};  ///< unless given, the queries sit at the last positions
  std::int64_t k_start = 0;

  /// Promises that the mask reads neither indices nor a call's sizes. The map then serves every call at the
  /// scanned positions: shorter ones, cached decoding, evicted caches.
  bool positions_only = false;
};

}  // namespace mask

namespace detail {

/// Marks a block that breaks the promise of `positions_only`.
inline constexpr auto kReadsIndices = static_cast<Coverage>(3);

/// Asks about each site of a block. To test the promise of `positions_only`, it asks again with other
/// indices.
template <class Bound>
struct ScanBlock {
  Bound mask;
  ScannedBlocks map;
  std::int32_t group;
  Coverage* blocks;

  ATTN_HD void operator()(std::int64_t i) const {
    const Place place = place_of(i / map.keys.blocks(), map.heads, map.queries.blocks());
    blocks[i] = scan(Site{.batch = place.batch, .head = place.head, .kv_head = place.head / group},
                     indices(map.queries, place.token),
                     indices(map.keys, static_cast<std::int32_t>(i % map.keys.blocks())));
  }

  ATTN_HD static Range indices(ScannedAxis axis, std::int32_t block) {
    const std::int32_t first = block * kScanBlock;
    return {first, first + smaller(axis.count - 1 - first, kScanBlock - 1)};
  }

  ATTN_HD ATTN_DETAIL_INLINE Coverage scan(Site head, Range queries, Range keys) const {
    const std::int32_t mirror = map.keys.count - 1 - keys.min;
    std::int32_t some = 0;
    std::int32_t all = 1;
    std::int32_t differs = 0;
    for (std::int32_t query = queries.min; query <= queries.max; ++query) {
      ATTN_DETAIL_GPU_ROLL
      for (std::int32_t lane = 0; lane < kScanBlock; ++lane) {  // a fixed count, so that -O2 vectorises
        const std::int32_t step = smaller(lane, keys.max - keys.min);
        const std::int32_t one = ask(head, query, keys.min + step, query, keys.min + step);
        const std::int32_t other =
            map.positions_only ? ask(head, query, keys.min + step, 0, mirror - step) : one;
        some |= one;
        all &= one;
        differs |= one ^ other;
      }
      if (map.positions_only ? differs != 0 : some != all)
        return map.positions_only ? kReadsIndices : Coverage::Partial;
    }
    return some != all ? Coverage::Partial : (some != 0 ? Coverage::Full : Coverage::Empty);
  }

  ATTN_HD ATTN_DETAIL_INLINE std::int32_t ask(Site head, std::int32_t query, std::int32_t key,
                                              std::int32_t q_index, std::int32_t k_index) const {
    const Site site{head.batch,           head.head, head.kv_head, map.queries.start + query,
                    map.keys.start + key, q_index,   k_index};
    return mask(site) ? 1 : 0;
  }
};

/// A scan's options, checked.
struct ScanPlan {
  Problem problem;
  ScannedBlocks map{};

  ScanPlan(const char* name, const mask::ScanOptions& options) {
    problem.batch = mask_parameter(name, "batch", options.batch, 1);
    problem.heads = map.heads = mask_parameter(name, "heads", options.heads, 1);
    problem.kv_heads = mask_parameter(name, "kv_heads", options.kv_heads.value_or(options.heads), 1);
    check_head_counts(name, problem.heads, problem.kv_heads);
    problem.queries = map.queries.count = mask_parameter(name, "queries", options.queries, 1);
    problem.keys = map.keys.count = mask_parameter(name, "keys", options.keys, 1);
    map.keys.start = mask_parameter(name, "k_start", options.k_start, 0, INT32_MAX - problem.keys);
    const std::int64_t key_end = options.k_start + problem.keys;
    map.queries.start =
        options.q_start ? mask_parameter(name, "q_start", *options.q_start, 0, INT32_MAX - problem.queries)
                        : static_cast<std::int32_t>(key_end - problem.queries);
    problem.length = std::max(key_end, map.queries.start + problem.queries);
    problem.positions_rise = true;
    problem.dim = problem.value_dim = 1;
    map.positions_only = options.positions_only;
  }
};

}  // namespace detail

namespace mask {

/// Asks any mask about every site once, and returns a mask with the same answers whose `classify` lets the
/// kernels skip tiles. With `positions_only` it waits for the backend.
///
/// Paper: Dong et al., "Flex Attention", 2024, arXiv:2412.05496.
///
/// Pitfall: the map is a record. If the mask reads memory that changes, scan it again.
template <Backend B, Mask M>
BlockMap<M, typename B::Space> scan(const B& backend, M scanned, const ScanOptions& options) {
  auto [problem, map] = detail::ScanPlan("mask::scan", options);
  const auto& lender = detail::lender(backend);
  const auto bound = detail::bind_mask(scanned, lender, problem);
  auto blocks = detail::unfilled<Coverage>(
      backend, {problem.batch, problem.heads, map.queries.blocks(), map.keys.blocks()});
  map.blocks = blocks.data();
  const auto group = static_cast<std::int32_t>(problem.heads / problem.kv_heads);
  backend.for_each(blocks.size(), detail::kScanBlock * detail::kScanBlock,
                   detail::ScanBlock<std::remove_const_t<decltype(bound)>>{bound, map, group, blocks.data()});
  if (options.positions_only) {
    const auto found = to_host(backend, blocks);
    if (std::find(found.begin(), found.end(), detail::kReadsIndices) != found.end()) {
      detail::fail<ArgumentError>(
          "mask::scan: positions_only is set, but the mask's answers change with q_index or k_index; "
          "expected "
          "a mask of positions alone");
    }
  }
  return {std::move(scanned), problem, std::move(blocks), map};
}

}  // namespace mask
}  // namespace attn
