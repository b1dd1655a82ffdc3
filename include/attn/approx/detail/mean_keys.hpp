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

/// Scores a region by the query's logit against the mean of the keys that it sees there.
template <class C, class T = typename C::Value, class R = Real<T>>
struct MeanKeyScorer {
  C call;
  RegionKeys<typename C::Source> keys;
  View<const T, typename C::Space> queries;
  View<const R, typename C::Space> means;  ///< [batch, kv_heads, dim, regions and padding]

  ATTN_HD void score(Site query, std::int64_t /*row*/, R* scores) const {
    const T* const own = queries.at(query.batch, query.head, query.q_index);
    for (std::int64_t first = 0; first < keys.regions(); first += kScoreRun) {
      const R* mean = means.at(query.batch, query.kv_head) + first;
      R sums[kScoreRun] = {};
      for (std::int64_t c = 0; c < call.problem.dim; ++c, mean += means.stride(2)) {
        const R x = convert<R>(own[c * queries.stride(3)]);
        ATTN_DETAIL_UNROLL_VECTORS
        for (std::int32_t i = 0; i < kScoreRun; ++i) sums[i] += x * mean[i];
      }
      for (std::int32_t i = 0; i < kScoreRun; ++i) scores[first + i] = scaled(sums[i]);
    }
  }

  ATTN_HD R rescore(Site query, Range held, R /*score*/) const {
    const Head head{query.batch, query.kv_head};
    const T* const own = queries.at(query.batch, query.head, query.q_index);
    const std::int64_t dim = call.problem.dim;
    const std::int64_t stride = queries.stride(3);
    R sums[kSummedChannels] = {};
    double total = 0;
    std::int32_t seen = 0;
    for (std::int32_t key = held.min; key <= held.max; ++key) {
      if (!sees_key(call, query, key)) continue;
      ++seen;
      const T* const row = stride == 1 ? keys.key_row(head, key) : nullptr;
      std::int64_t c = 0;
      for (; row != nullptr && c + kSummedChannels <= dim; c += kSummedChannels) {
        ATTN_DETAIL_UNROLL_VECTORS
        for (std::int64_t i = 0; i < kSummedChannels; ++i)
          sums[i] += convert<R>(own[c + i]) * convert<R>(row[c + i]);
      }
      for (; c < dim; ++c)
        total += convert<R>(own[c * stride]) * keys.key(head, key, static_cast<std::int32_t>(c));
    }
    for (const R sum : sums) total += sum;
    return scaled(static_cast<R>(total / seen));
  }

  /// An overflow must show as NaN, not pass for a hidden region.
  ATTN_HD ATTN_DETAIL_INLINE R scaled(R dot) const {
    const R score = dot * static_cast<R>(call.scale);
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
  }

  MeanKeyScorer<C> operator()(const Slab& /*slab*/) const {
    return {regions_.call(), regions_.keys(), regions_.queries(), means_};
  }

 private:
  const Regions<C>& regions_;
  Tensor<R, typename C::Space> means_;
};

}  // namespace attn::detail
