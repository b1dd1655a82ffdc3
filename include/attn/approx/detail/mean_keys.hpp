#pragma once

#include <cstdint>

#include "attn/approx/detail/picks.hpp"
#include "attn/approx/detail/sum_rows.hpp"

namespace attn::detail {

template <class Source, class R = Real<typename Source::Value>>
struct AverageRegion {
  RegionKeys<Source> keys;
  View<R, typename Source::Space> means;

  ATTN_HD void operator()(std::int64_t i) const {
    const Place at = place_of(i, means.extent(1), keys.regions());
    const Head head{at.batch, at.head};
    const Range held = keys.keys_of(head, at.token);
    const std::int32_t size = held.max - held.min + 1;
    if (size == 0) return;
    sum_rows(
        RowsOf<RegionKeys<Source>, true>{keys, head}, means.extent(2), size,
        [=](std::int32_t key) {
          return Term<R>{held.min + key, 1};
        },
        [&](std::int32_t c, double sum) {
          *means.at(at.batch, at.head, c, at.token) = static_cast<R>(sum / size);
        });
  }
};

/// A query that sees a part of a region reads the sums of its whole blocks, and single keys only at the
/// edges.
inline constexpr std::int32_t kSummedKeys = 16;

template <class Source, class R = Real<typename Source::Value>>
struct SumBlock {
  RegionKeys<Source> keys;
  View<R, typename Source::Space> sums;

  ATTN_HD void operator()(std::int64_t i) const {
    const Place at = place_of(i, sums.extent(1), sums.extent(2));
    const Head head{at.batch, at.head};
    if (at.token >= keys.source.count(head) / kSummedKeys) return;
    R* const to = sums.at(at.batch, at.head, at.token);
    sum_rows(
        RowsOf<RegionKeys<Source>, true>{keys, head}, sums.extent(3), kSummedKeys,
        [=](std::int32_t key) {
          return Term<R>{at.token * kSummedKeys + key, 1};
        },
        [=](std::int32_t c, double sum) { to[c] = static_cast<R>(sum); });
  }
};

/// Adds up a query's dot products with several rows.
template <class T, class R = Real<T>>
struct DotSum {
  const T* query;
  std::int64_t stride;
  std::int64_t dim;
  R lanes[kSummedChannels] = {};
  double rest = 0;

  template <class U>
  ATTN_HD ATTN_DETAIL_INLINE void add(const U* row) {
    std::int64_t c = 0;
    for (; stride == 1 && c + kSummedChannels <= dim; c += kSummedChannels) {
      ATTN_DETAIL_INDEPENDENT
      for (std::int64_t i = 0; i < kSummedChannels; ++i)
        lanes[i] += convert<R>(query[c + i]) * convert<R>(row[c + i]);
    }
    for (; c < dim; ++c) add(c, convert<R>(row[c]));
  }

  ATTN_HD ATTN_DETAIL_INLINE void add(std::int64_t channel, R element) {
    rest += convert<R>(query[channel * stride]) * element;
  }

  ATTN_HD double total() const {
    double sum = rest;
    for (const R lane : lanes) sum += lane;
    return sum;
  }
};

/// Scores a region by the query's logit against the mean of the keys that it sees there.
template <class C, class T = typename C::Value, class R = Real<T>>
struct MeanKeyScorer {
  RegionKeys<typename C::Source> keys;
  View<const T, typename C::Space> queries;
  View<const R, typename C::Space> means;   ///< [batch, kv_heads, dim, regions and padding]
  View<const R, typename C::Space> blocks;  ///< [batch, kv_heads, keys / kSummedKeys, dim]
  R scale;

  ATTN_HD void score(Site query, std::int64_t /*row*/, std::int32_t first, R* scores) const {
    const T* const own = queries.at(query.batch, query.head, query.q_index);
    const R* mean = means.at(query.batch, query.kv_head) + first;
    R sums[kScoreRun] = {};
    for (std::int64_t c = 0; c < queries.extent(3); ++c, mean += means.stride(2)) {
      const R x = convert<R>(own[c * queries.stride(3)]);
      ATTN_DETAIL_UNROLL_VECTORS
      for (std::int32_t i = 0; i < kScoreRun; ++i) sums[i] += x * mean[i];
    }
    ATTN_DETAIL_INDEPENDENT
    for (std::int32_t i = 0; i < kScoreRun; ++i) scores[i] = scaled(sums[i]);
  }

  ATTN_HD R rescore(const Sight<C>& sight, Range held, R /*score*/) const {
    const Site query = sight.query;
    DotSum<T> dots{queries.at(query.batch, query.head, query.q_index), queries.stride(3), queries.extent(3)};
    std::int32_t seen = 0;
    for (Range run{0, held.min - 1}; run.max != held.max;) {
      run = {run.max + 1, smaller((run.max + 1) | (kSummedKeys - 1), held.max)};
      const Coverage coverage = sight.of(run);
      if (coverage == Coverage::Full && run.max - run.min + 1 == kSummedKeys) {
        dots.add(blocks.at(query.batch, query.kv_head, run.min / kSummedKeys));
        seen += kSummedKeys;
      } else if (coverage != Coverage::Empty) {
        seen += add_seen(sight, run, dots);
      }
    }
    return scaled(static_cast<R>(dots.total() / seen));
  }

  ATTN_HD std::int32_t add_seen(const Sight<C>& sight, Range run, DotSum<T>& dots) const {
    std::int32_t seen = 0;
    for (std::int32_t key = run.min; key <= run.max; ++key) {
      if (!sight.sees(key)) continue;
      ++seen;
      const T* const row = keys.key_row(sight.head(), key);
      if (row != nullptr) dots.add(row);
      for (std::int32_t c = 0; row == nullptr && c < dots.dim; ++c)
        dots.add(c, keys.key(sight.head(), key, c));
    }
    return seen;
  }

  /// An overflow must show as NaN, not pass for a hidden region.
  ATTN_HD ATTN_DETAIL_INLINE R scaled(R dot) const {
    const R score = dot * scale;
    return score + score * 0;
  }
};

/// Owns the regions' means, and gives each slab the one scorer that reads them.
template <class C>
class MeanKeys {
  using R = Real<typename C::Value>;

 public:
  template <class B>
  MeanKeys(const B& backend, const Regions<C>& regions) : regions_(regions) {
    const Problem& p = regions.call().problem;
    means_ = zeros<R>(backend, {p.batch, p.kv_heads, p.dim, round_up(regions.count(), kScoreRun)});
    backend.for_each(p.batch * p.kv_heads * regions.count(), regions.most_keys() * p.dim,
                     AverageRegion<typename C::Source>{regions.keys(), means_});
    blocks_ = unfilled<R>(backend, {p.batch, p.kv_heads, p.keys / kSummedKeys, p.dim});
    backend.for_each(blocks_.size() / p.dim, kSummedKeys * p.dim,
                     SumBlock<typename C::Source>{regions.keys(), blocks_});
  }

  MeanKeyScorer<C> operator()(const Slab& /*slab*/) const {
    return {regions_.keys(), regions_.queries(), means_, blocks_, static_cast<R>(regions_.call().scale)};
  }

 private:
  const Regions<C>& regions_;
  Tensor<R, typename C::Space> means_;
  Tensor<R, typename C::Space> blocks_;
};

}  // namespace attn::detail
