#pragma once

#include <cmath>
#include <cstdint>

#include "attn/approx/detail/best_scores.hpp"
#include "attn/approx/detail/regions.hpp"
#include "attn/approx/detail/slab.hpp"
#include "attn/core/policy.hpp"

// Each query of a slab picks its best regions. A scorer gives `kScoreRun` regions from `first` their scores
// as if the query saw all their keys, and scores again one of which the mask may hide a part:
//
//   ATTN_HD void score(Site query, std::int64_t row, std::int32_t first, Real* scores) const;
//   ATTN_HD Real rescore(const Sight<C>& sight, Range keys, Real score) const;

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

/// What one query sees of its head's keys, whose positions rise.
template <class C>
struct Sight {
  const C& call;
  Site query;
  bool trusts_classify;

  ATTN_HD Head head() const { return {query.batch, query.kv_head}; }

  ATTN_HD ATTN_DETAIL_INLINE bool sees(std::int32_t key) const {
    Site site = query;
    site.k_index = key;
    site.k_pos = call.source.position(head(), key);
    return call.mask(site);
  }

  ATTN_HD ATTN_DETAIL_INLINE Coverage of(Range keys) const {
    if (keys.min > keys.max) return Coverage::Empty;
    if (!trusts_classify) return Coverage::Partial;
    const Range positions{call.source.position(head(), keys.min), call.source.position(head(), keys.max)};
    return classify(call.mask, bounds_of(query, positions, keys));
  }
};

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
    const Sight<C> sight{call, slab.query(call, row), trusts_classify};
    R* const scores = all_scores.at(row);
    bool is_spoiled = miscounted(call.source, sight.head());
    std::int32_t end = 0;  // of the candidates
    for (std::int32_t first = 0; first < keys.regions();) {
      const std::int32_t last = first + smaller(kScoreRun, keys.regions() - first) - 1;
      const Coverage seen =
          sight.of({keys.keys_of(sight.head(), first).min, keys.keys_of(sight.head(), last).max});
      if (seen != Coverage::Empty) scorer.score(sight.query, row, first, scores + first);
      for (; first <= last; ++first) {
        scores[first] = seen == Coverage::Empty ? -kInfinity<R> : as_seen(sight, seen, first, scores[first]);
        is_spoiled |= std::isnan(scores[first]);
        if (scores[first] != -kInfinity<R>) end = first + 1;
      }
    }
    picks.counts[row] = is_spoiled ? picks.kSpoiled : list_best(row, scores, end);
  }

  /// Minus infinity if the query sees none of the region's keys. `around` is what it sees of the run.
  ATTN_HD ATTN_DETAIL_INLINE R as_seen(const Sight<C>& sight, Coverage around, std::int32_t region,
                                       R score) const {
    const Range held = keys.keys_of(sight.head(), region);
    const Coverage seen = around == Coverage::Full && held.min <= held.max ? around : sight.of(held);
    if (seen == Coverage::Full) return score;
    for (std::int32_t key = held.min; seen == Coverage::Partial && key <= held.max; ++key) {
      if (sight.sees(key)) return scorer.rescore(sight, {key, held.max}, score);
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
