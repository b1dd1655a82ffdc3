#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <vector>

#include "attn/analysis/detail/run.hpp"
#include "attn/analysis/request.hpp"
#include "attn/core/lend.hpp"
#include "attn/core/site.hpp"

namespace attn::detail::analysis {

/// Counts each query's allowed keys, and those whose weight reaches each threshold.
template <class R>
struct CountKeys {
  const R* thresholds;
  std::int64_t threshold_count;
  std::int32_t* counts;  ///< [rows, 1 + thresholds]

  template <class Space>
  ATTN_HD ATTN_DETAIL_INLINE void take(std::int64_t row, const Run<R, Space>& run, std::int32_t allowed,
                                       R total) const {
    std::int32_t* const own = counts + row * (1 + threshold_count);
    own[0] += allowed;
    for (std::int64_t t = 0; t < threshold_count; ++t) {
      const R least = thresholds[t];
      if (total < least) continue;
      own[1 + t] +=
          run.sum([&](std::int32_t i) { return static_cast<std::int32_t>(run.weights[i] >= least); });
    }
  }
};

/// Sums one column of those counts over a head's queries.
template <class R>
struct SumCounts {
  Problem problem;
  CountKeys<R> counted;
  const std::int32_t* key_counts;
  const R* entropy;
  R* mask_density;
  R* sparsity;
  R* allowed_sparsity;

  ATTN_HD void operator()(std::int64_t item) const {
    const std::int64_t width = 1 + counted.threshold_count;
    const std::int64_t head = item / width;
    const std::int64_t column = item % width;
    const std::int64_t first = head * problem.queries;
    std::int64_t allowed = 0;
    std::int64_t reaching = 0;
    for (std::int64_t row = first; row < first + problem.queries; ++row) {
      allowed += counted.counts[row * width];
      reaching += counted.counts[row * width + column];
    }
    const std::int64_t pairs = problem.queries * key_counts[head / (problem.heads / problem.kv_heads)];
    const R spoiled = any_spoiled(entropy, first, first + problem.queries) ? kNotANumber : 0;
    if (column == 0) {
      mask_density[head] = share<R>(allowed, pairs) + spoiled;
    } else {
      sparsity[item - head - 1] = share<R>(pairs - reaching, pairs) + spoiled;
      allowed_sparsity[item - head - 1] = share<R>(allowed - reaching, allowed) + spoiled;
    }
  }
};

/// Mask density and sparsity.
template <class R, class Space>
class Sparsity {
 public:
  template <class B, class Tables>
  Sparsity(const B& backend, const Tables& tables, const Problem& p, const std::vector<double>& thresholds)
      : size_(static_cast<std::int64_t>(thresholds.size())) {
    std::vector<R> rounded;
    for (const double threshold : thresholds) {
      if (!(threshold > 0 && threshold <= 1))
        fail<ArgumentError>("measure: thresholds holds ", threshold, "; expected more than 0, and at most 1");
      rounded.push_back(larger(static_cast<R>(threshold), std::numeric_limits<R>::min()));
    }
    thresholds_ = lend(tables, rounded);
    counts_ = zeros<std::int32_t>(backend, {p.batch, p.heads, p.queries, 1 + size_});
  }

  CountKeys<R> gauge() { return {thresholds_, size_, counts_.data()}; }

  template <class B>
  void report(const B& backend, const Problem& p, const std::int32_t* key_counts,
              attn::analysis::Measures<R, Space>& to) {
    to.mask_density = unfilled<R>(backend, {p.batch, p.heads});
    if (size_ > 0) {
      to.sparsity = unfilled<R>(backend, {p.batch, p.heads, size_});
      to.allowed_sparsity = unfilled<R>(backend, to.sparsity.shape());
    }
    backend.for_each(p.batch * p.heads * (1 + size_), 3 * p.queries,
                     SumCounts<R>{p, gauge(), key_counts, to.entropy.data(), to.mask_density.data(),
                                  to.sparsity.data(), to.allowed_sparsity.data()});
  }

 private:
  std::int64_t size_;
  const R* thresholds_ = nullptr;
  Tensor<std::int32_t, Space> counts_;
};

}  // namespace attn::detail::analysis
