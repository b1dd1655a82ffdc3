#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "attn/select/evict.hpp"

namespace attn {

namespace select {

/// How well a scorer's choice suits one row of attention. Each table is [batch, kv_heads], on the host.
struct AttentionLoss {
  /// What a cache must record for it, besides the scorer's needs.
  static Needs needs() { return {.queries = 1, .recent_mass = true, .keys_and_values = false}; }

  Tensor<double> loss;  ///< the weight on the tokens that are dropped
  Tensor<double> best;  ///< the least that dropping as many could lose
  Tensor<double> alr;   ///< the sum of `loss` - `best` over every number of dropped tokens; 0 is ideal
};

}  // namespace select

namespace detail {

/// One head's weights, in the order in which its tokens would be dropped.
template <class R>
std::vector<double> weights_by_score(const R* weights, const float* scores, const Quota& quota) {
  std::vector<std::int32_t> order(static_cast<std::size_t>(quota.held));
  std::iota(order.begin(), order.end(), 0);
  const auto key = [&](std::int32_t i) { return std::pair(quota.protects(i), sort_key(scores[i])); };
  std::stable_sort(order.begin(), order.end(),
                   [&](std::int32_t a, std::int32_t b) { return key(a) < key(b); });
  std::vector<double> ordered;
  ordered.reserve(order.size());
  for (const std::int32_t i : order) ordered.push_back(weights[i]);
  return ordered;
}

template <class R>
select::AttentionLoss measure_loss(const Tensor<R>& weights, const Tensor<float>& scores,
                                   const Quotas& quotas, const Tensor<std::int32_t>& kept) {
  select::AttentionLoss all{Tensor<double>(kept.shape()), Tensor<double>(kept.shape()),
                            Tensor<double>(kept.shape())};
  for (std::int64_t head = 0; head < kept.size(); ++head) {
    const Quota& quota = quotas[static_cast<std::size_t>(head)];
    const std::int64_t row = head * scores.extent(2);
    const std::vector<double> ours = weights_by_score(weights.data() + row, scores.data() + row, quota);
    std::vector<double> least = ours;
    std::sort(least.begin(), least.end(), [](double a, double b) {
      return std::pair(sort_key(static_cast<float>(a)), a) < std::pair(sort_key(static_cast<float>(b)), b);
    });
    double loss = 0;
    double best = 0;
    for (std::size_t dropped = 1; dropped <= ours.size(); ++dropped) {
      loss += ours[dropped - 1];
      best += least[dropped - 1];
      all.alr.data()[head] += loss - best;
      if (static_cast<std::int64_t>(dropped) != quota.held - kept.data()[head]) continue;
      all.loss.data()[head] = loss;
      all.best.data()[head] = best;
    }
  }
  return all;
}

}  // namespace detail

namespace select {

/// Measures a scorer on the newest query's attention, averaged over each KV head's group, and changes
/// nothing. Tokens are dropped as eviction would: by score, the older of a tie first, and protected ones
/// last. Scores and weights are computed on the backend, and sorted on the host.
///
/// Paper: Devoto et al., "A Simple and Effective L2 Norm-Based Strategy for KV Cache Compression", 2024,
/// arXiv:2406.11430.
template <Backend B, class S, class Cache, class Scorer>
AttentionLoss attention_loss(const B& backend, const S& spec, const Cache& cache, const Scorer& scorer,
                             const AnyBudget& budget, std::optional<std::int32_t> layer = {}) {
  constexpr const char* kName = "attention_loss";
  auto newest = detail::open_evidence(kName, backend, cache, AttentionLoss::needs());
  auto evidence = detail::open_evidence(kName, backend, cache, detail::present_needs(scorer, cache));
  if (newest.queries() == 0) detail::fail<ArgumentError>(kName, ": the cache is empty; expected a token");
  const auto plan = detail::plan(kName, scorer, budget, layer, cache.counts(), evidence.text_length());
  const auto scores = detail::gather_and_score(backend, spec, evidence, scorer, layer);
  const auto kept = detail::survivors(kName, backend, evidence.parts().tables.held, scores.view(), plan);
  gather(backend, spec, newest);
  return detail::measure_loss(to_host(backend, newest.parts().recent_mass), to_host(backend, scores),
                              plan.heads, kept.counts);
}

}  // namespace select
}  // namespace attn
