#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <optional>
#include <type_traits>

#include "attn/cache/needs.hpp"
#include "attn/ops/attend.hpp"
#include "attn/ops/encode.hpp"
#include "attn/ops/key_mass.hpp"
#include "attn/select/budget.hpp"
#include "attn/select/token.hpp"
#include "attn/select/top_k.hpp"

// A scorer is `float operator()(const auto& token) const`, and higher scores survive. It may add:
//   Needs needs() const                          what it reads beyond keys, values and positions
//   Protected protect(std::int64_t budget) const tokens that survive whatever their scores
//   bool spares(std::int32_t layer) const        layers that stay whole
//   auto bind(backend, problem) const            as any policy, to carry a table
//   bool evicts_first() const                    a decoded token competes for a place before it attends

namespace attn {

namespace detail {

template <class Scorer>
select::Protected protection(const Scorer& scorer, std::int64_t budget) {
  if constexpr (requires { scorer.protect(budget); }) {
    return scorer.protect(budget);
  } else {
    return {};
  }
}

template <class Scorer>
bool spares(const Scorer& scorer, std::optional<std::int32_t> layer) {
  if constexpr (requires { scorer.spares(*layer); }) {
    return layer && scorer.spares(*layer);
  } else {
    return false;
  }
}

template <class Scorer, class AllEvidence>
struct ScoreToken {
  Scorer scorer;
  AllEvidence evidence;
  float* scores;

  ATTN_HD void operator()(std::int64_t i) const {
    const Place at = place_of(i, evidence.shape.kv_heads, evidence.shape.keys);
    scores[i] =
        static_cast<float>(scorer(select::Token<AllEvidence>(evidence, {at.batch, at.head}, at.token)));
  }
};

}  // namespace detail

namespace select {

/// What a cache must record for this scorer.
template <class Scorer>
Needs needs_of(const Scorer& scorer) {
  if constexpr (requires { scorer.needs(); }) {
    return scorer.needs();
  } else {
    static_assert(
        !requires(Scorer changeable) { changeable.needs(); }, "attn: a scorer's needs() must be const");
    return {};
  }
}

/// Every cached token's score, [batch, kv_heads, tokens]. `spec` is the one that the cache is attended with.
template <Backend B, class S, class Cache, class Scorer>
auto score(const B& backend, const S& spec, Cache& cache, const Scorer& scorer, std::int32_t layer = 0) {
  using T = typename Cache::Value;
  using Space = typename B::Space;
  const Needs needs = needs_of(scorer);
  cache.check_records("evict", needs);
  if ((needs.mass || needs.queries > 0) && !cache.observed()) {
    detail::fail<ArgumentError>(
        "evict: the cache has not seen its latest tokens' queries; expected observe() first");
  }
  const auto source = cache.source();
  const SourceShape shape = source.shape();
  const auto& rotation = spec.parts().rotation;
  if (source.encoding.rotation != 0) {
    detail::check_same_rotation("evict", source.encoding.rotation,
                                detail::fingerprint(rotation, source.encoding.probed));
  }
  const std::int64_t end = source.encoding.within_cache ? cache.size() : cache.seen();
  const Problem problem{shape.batch, shape.kv_heads, shape.kv_heads,  0,
                        shape.keys,  shape.dim,      shape.value_dim, end};
  const auto& lender = detail::lender(backend);
  auto bound = detail::bind_as<detail::Role::Rotation>(rotation, lender, problem);
  detail::Evidence<std::remove_const_t<decltype(source)>, decltype(bound)> evidence{
      .source = source, .shape = shape, .rotation = bound, .layer = layer};

  auto change = cache.transaction();
  if (needs.mass) evidence.mass = cache.mass();
  if (needs.state) evidence.state = cache.edit_records(backend).edit_state();
  Tensor<T, Space> rotated_queries;
  Tensor<Real<T>, Space> recent_mass;
  if (needs.queries > 0 && cache.queries().given()) {
    const std::int64_t count = std::min(needs.queries, cache.queries().extent(2));
    evidence.queries = cache.queries().slice(2, cache.queries().extent(2) - count, count);
    rotated_queries = cast<T>(backend, evidence.queries);
    detail::rotate_bound(backend, bound, rotated_queries.view(),
                         {.first = static_cast<std::int32_t>(end - count)}, shape.kv_heads);
    evidence.rotated_queries = rotated_queries;
    if (needs.recent_mass) {
      // The softmax is made anew, since an earlier eviction may have changed its denominator. Both calls
      // are unqualified, so that a stand-in for a spec can supply its own.
      recent_mass = key_mass(backend, spec, evidence.queries, cache,
                             attend(backend, spec, evidence.queries, cache).lse);
      evidence.recent_mass = recent_mass;
    }
  }

  auto bound_scorer =
      detail::bind_as<detail::Role::Callable, Token<decltype(evidence)>>(scorer, lender, problem);
  using Scoring = detail::ScoreToken<decltype(bound_scorer), decltype(evidence)>;
  static_assert(std::is_invocable_r_v<float, const decltype(bound_scorer)&, Token<decltype(evidence)>>,
                "attn: a scorer needs `float operator()(const auto& token) const`; mind the const");
  auto scores = detail::unfilled<float>(backend, {shape.batch, shape.kv_heads, shape.keys});
  backend.for_each(scores.size(), shape.dim, Scoring{bound_scorer, evidence, scores.data()});
  change.commit();
  return scores;
}

/// Shrinks each head of a cache to the budget: its protected tokens and the best scored of the others.
/// `layer` is the cache's place in a model, for scorers that treat layers differently. On an error nothing
/// changes.
template <Backend B, class S, class Cache, class Scorer, Budget Limit>
void evict(const B& backend, const S& spec, Cache& cache, const Scorer& scorer, const Limit& budget,
           std::optional<std::int32_t> layer = {}) {
  const std::int64_t kept = budget.tokens(cache.size());
  if (kept >= cache.size() || detail::spares(scorer, layer)) return;
  const Protected safe = detail::protection(scorer, kept);
  detail::check_budget("evict", cache.size(), kept, safe);
  auto change = cache.transaction();
  const auto scores = select::score(backend, spec, cache, scorer, layer.value_or(0));
  const auto survivors = top_k(backend, scores, kept, safe);
  cache.keep(backend, detail::even_selection(backend, survivors.view(), cache.source().shape()),
             detail::Trusted{});
  change.commit();
}

}  // namespace select
}  // namespace attn
