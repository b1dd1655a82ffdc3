#pragma once

#include <cstdint>
#include <vector>

#include "attn/analysis/detail/run.hpp"
#include "attn/analysis/request.hpp"
#include "attn/core/lend.hpp"
#include "attn/ops/checks.hpp"

namespace attn::detail::analysis {

/// Sums each query's weights, and counts its allowed keys, by bucket of distance.
struct SumByDistance {
  /// A run that spans more buckets is sorted into them a key at a time.
  static constexpr std::int32_t kMostPasses = 8;

  const std::uint32_t* starts = nullptr;  ///< and one beyond any distance
  std::int64_t buckets = 0;
  double* sums = nullptr;  ///< [rows, buckets]
  std::int32_t* pairs = nullptr;

  /// `bucket` is the query's latest, near which the next key's usually lies.
  template <class R, class Space>
  ATTN_HD ATTN_DETAIL_INLINE void take(std::int64_t row, const Run<R, Space>& run, std::int32_t allowed,
                                       R total, std::int32_t q_pos, const std::int32_t* k_pos,
                                       std::int32_t& bucket) const {
    const auto distance = [&](std::int32_t i) {
      return static_cast<std::uint32_t>(larger(q_pos, k_pos[i])) -
             static_cast<std::uint32_t>(smaller(q_pos, k_pos[i]));
    };
    const auto shown = [&](std::int32_t i) { return 0U - static_cast<std::uint32_t>(run.allows(i)); };
    const std::int32_t last =
        find(run.largest(0U, [&](std::int32_t i) { return distance(i) & shown(i); }), bucket);
    bucket = find(~run.largest(0U, [&](std::int32_t i) { return ~distance(i) & shown(i); }), last);

    double* const own_sums = sums + row * buckets;
    std::int32_t* const own_pairs = pairs + row * buckets;
    if (bucket == last) {
      own_sums[bucket] += total;
      own_pairs[bucket] += allowed;
    } else if (last - bucket < kMostPasses) {
      for (std::int32_t b = bucket; b <= last; ++b) {
        const std::uint32_t start = starts[b];
        const std::uint32_t width = starts[b + 1] - start;
        own_sums[b] += run.sum(
            [&](std::int32_t i) { return math::select(distance(i) - start < width, run.weights[i], R{}); });
        own_pairs[b] += run.sum([&](std::int32_t i) {
          return static_cast<std::int32_t>(shown(i) & (distance(i) - start < width ? 1U : 0U));
        });
      }
    } else {
      for (std::int32_t i = 0; i < run.keys; ++i) {
        if (!run.allows(i)) continue;
        bucket = find(distance(i), bucket);
        own_sums[bucket] += run.weights[i];
        ++own_pairs[bucket];
      }
    }
  }

  ATTN_HD ATTN_DETAIL_INLINE std::int32_t find(std::uint32_t distance, std::int32_t bucket) const {
    while (distance < starts[bucket]) --bucket;
    while (distance >= starts[bucket + 1]) ++bucket;
    return bucket;
  }
};

/// Joins one bucket of a head's queries.
template <class R>
struct JoinBucket {
  std::int64_t queries;
  SumByDistance summed;
  const R* entropy;
  R* profile;
  R* mass;
  std::int64_t* all_pairs;

  ATTN_HD void operator()(std::int64_t item) const {
    const std::int64_t first = item / summed.buckets * queries;
    const std::int64_t bucket = item % summed.buckets;
    double sum = 0;
    std::int64_t pairs = 0;
    for (std::int64_t row = first; row < first + queries; ++row) {
      sum += summed.sums[row * summed.buckets + bucket];
      pairs += summed.pairs[row * summed.buckets + bucket];
    }
    const R spoiled = any_spoiled(entropy, first, first + queries) ? kNotANumber : 0;
    profile[item] = share<R>(sum, pairs) + spoiled;
    mass[item] = share<R>(sum, queries) + spoiled;
    all_pairs[item] = pairs;
  }
};

/// The distance profile.
template <class R, class Space>
class Distances {
 public:
  template <class B, class Tables>
  Distances(const B& backend, const Tables& tables, const Problem& p, const std::vector<std::int64_t>& starts)
      : buckets_(static_cast<std::int64_t>(starts.size())) {
    if (starts.empty()) return;
    std::vector<std::uint32_t> narrow;
    for (const std::int64_t start : starts) {
      if ((narrow.empty() ? start != 0 : start <= narrow.back()) || start > kPositionLimit) {
        fail<ArgumentError>("measure: distances holds ", start, " at place ", narrow.size(),
                            "; expected them to rise from 0 to at most ", kPositionLimit);
      }
      narrow.push_back(static_cast<std::uint32_t>(start));
    }
    narrow.push_back(~std::uint32_t{0});
    starts_ = lend(tables, narrow);
    sums_ = zeros<double>(backend, {p.batch, p.heads, p.queries, buckets_});
    pairs_ = zeros<std::int32_t>(backend, sums_.shape());
  }

  SumByDistance gauge() { return {starts_, buckets_, sums_.data(), pairs_.data()}; }

  template <class B>
  void report(const B& backend, const Problem& p, attn::analysis::Measures<R, Space>& to) {
    if (buckets_ == 0) return;
    const Shape shape{p.batch, p.heads, buckets_};
    to.distance_profile = unfilled<R>(backend, shape);
    to.distance_mass = unfilled<R>(backend, shape);
    to.distance_pairs = unfilled<std::int64_t>(backend, shape);
    backend.for_each(to.distance_pairs.size(), 3 * p.queries,
                     JoinBucket<R>{p.queries, gauge(), to.entropy.data(), to.distance_profile.data(),
                                   to.distance_mass.data(), to.distance_pairs.data()});
  }

 private:
  std::int64_t buckets_;
  const std::uint32_t* starts_ = nullptr;
  Tensor<double, Space> sums_;
  Tensor<std::int32_t, Space> pairs_;
};

}  // namespace attn::detail::analysis
