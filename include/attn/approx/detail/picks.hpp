#pragma once

#include <cmath>
#include <cstdint>

#include "attn/approx/detail/best_scores.hpp"
#include "attn/approx/detail/regions.hpp"
#include "attn/approx/detail/slab.hpp"
#include "attn/core/policy.hpp"

// Each query of a slab picks its best regions. A scorer has
//
//   ATTN_HD void score(Site query, std::int64_t row, Real* scores) const;  // every region, as if all of it
//   were seen ATTN_HD Real rescore(Site query, Range keys, Real score) const;       // one of which the mask
//   may hide a part

namespace attn::detail {

/// A region that a query picked.
template <class R>
struct Pick {
  R score;
  std::int32_t region;
  std::int32_t slot;  ///< the query's row in the grouped call
};

/// A slab's picks, by rising region.
template <class R, class Space>
struct Picks {
  /// In place of a count, for a query with a score that is NaN.
  static constexpr std::int32_t kSpoiled = -1;

  View<Pick<R>, Space> lists;  ///< [rows, keep]
  std::int32_t* counts;        ///< [rows]
  View<std::int32_t, Space>
      ranks;  ///< [slab's heads, regions, queries]: 1 + the place in the query's list, or 0
};

/// Whether a query sees one of a head's keys.
template <class C>
ATTN_HD ATTN_DETAIL_INLINE bool sees_key(const C& call, Site query, std::int32_t index) {
  query.k_index = index;
  query.k_pos = call.source.position({query.batch, query.kv_head}, index);
  return call.mask(query);
}

template <class C, class Scorer, class R = Real<typename C::Value>>
struct PickRegions {
  C call;
  RegionKeys<typename C::Source> keys;
  Scorer scorer;
  Slab slab;
  bool trusts_classify;
  View<R, typename C::Space> all_scores;  ///< [rows, regions and padding]
  Picks<R, typename C::Space> picks;

  ATTN_HD void operator()(std::int64_t row) const {
    const Site query = slab.query(call, row);
    R* const scores = all_scores.at(row);
    scorer.score(query, row, scores);
    bool is_spoiled = miscounted(call.source, {query.batch, query.kv_head});
    std::int32_t end = 0;  // of the candidates
    for (std::int32_t region = 0; region < keys.regions(); ++region) {
      scores[region] = as_seen(query, region, scores[region]);
      is_spoiled |= std::isnan(scores[region]);
      if (scores[region] != -kInfinity<R>) end = region + 1;
    }
    picks.counts[row] = is_spoiled ? picks.kSpoiled : list_best(row, scores, end);
  }

  /// Minus infinity if the query sees none of its keys.
  ATTN_HD ATTN_DETAIL_INLINE R as_seen(Site query, std::int32_t region, R score) const {
    const Head head{query.batch, query.kv_head};
    const Range held = keys.keys_of(head, region);
    if (held.max < held.min) return -kInfinity<R>;
    if (trusts_classify) {
      const Range positions{call.source.position(head, held.min), call.source.position(head, held.max)};
      const Coverage seen = classify(call.mask, bounds_of(query, positions, held));
      if (seen != Coverage::Partial) return seen == Coverage::Full ? score : -kInfinity<R>;
    }
    for (std::int32_t key = held.min; key <= held.max; ++key) {
      if (sees_key(call, query, key)) return scorer.rescore(query, {key, held.max}, score);
    }
    return -kInfinity<R>;
  }

  ATTN_HD std::int32_t list_best(std::int64_t row, R* scores, std::int32_t regions) const {
    BestScores<R> best(scores, regions, static_cast<std::int32_t>(picks.lists.extent(1)));
    std::int32_t* const ranks = picks.ranks.at(row / slab.queries, 0, row % slab.queries);
    Pick<R>* const list = picks.lists.at(row);
    std::int32_t listed = 0;
    for (std::int32_t region = 0; region < regions; ++region) {
      if (!best.keeps(scores[region])) continue;
      list[listed] = {scores[region], region, 0};
      ranks[region * slab.queries] = ++listed;
    }
    return listed;
  }
};

}  // namespace attn::detail
