#pragma once

#include <cstdint>
#include <numeric>
#include <optional>
#include <type_traits>
#include <utility>

#include "attn/cache/needs.hpp"
#include "attn/cache/selection.hpp"
#include "attn/select/budget.hpp"
#include "attn/select/detail/plan.hpp"
#include "attn/select/detail/survivors.hpp"
#include "attn/select/gather.hpp"
#include "attn/select/scorer.hpp"

// Below, `spec` is the one that the tokens are attended with, or a stand-in for it; see `gather`. `layer` is
// their place in a model, for scorers and budgets that treat layers differently. On an error nothing changes.

namespace attn {

namespace detail {

template <class B, class X>
using ObservedFor = std::type_identity_t<select::Observed<typename X::Value, typename B::Space>>;

/// What a scorer reads of these tokens now.
template <class Scorer, class X>
Needs present_needs(const Scorer& scorer, [[maybe_unused]] const X& holder) {
  if constexpr (KeepsRecords<X> && requires { scorer.later_needs(); }) {
    if (holder.records().head_state().given()) return scorer.later_needs();
  }
  return select::needs_of(scorer);
}

template <class B, class S, class T, class Space, class Scorer>
Tensor<float, Space> gather_and_score(const B& backend, const S& spec, select::Evidence<T, Space>& evidence,
                                      const Scorer& scorer, std::optional<std::int32_t> layer) {
  evidence.parts().tables.layer = layer.value_or(0);
  select::gather(backend, spec, evidence);
  return select::score(backend, evidence, scorer);
}

/// Hands what the scorer wrote to a cache, unless that is const.
template <class B, class X, class T, class Space>
void save_state([[maybe_unused]] const B& backend, [[maybe_unused]] X& holder,
                [[maybe_unused]] select::Evidence<T, Space>& evidence) {
  if constexpr (KeepsRecords<X> && !std::is_const_v<X>) {
    EvidenceParts<T, Space>& parts = evidence.parts();
    if (parts.state.given() || parts.head_state.given())
      holder.edit_records(backend).set_state(std::move(parts.state), std::move(parts.head_state));
  }
}

template <class B, class S, class T, class Space, class Scorer>
Selection<Space> choose_from(const char* operation, const B& backend, const S& spec,
                             select::Evidence<T, Space>& evidence, const Scorer& scorer,
                             const select::AnyBudget& budget, std::optional<std::int32_t> layer) {
  const EvidenceParts<T, Space>& parts = evidence.parts();
  Plan planned = plan(operation, scorer, budget, layer, parts.counts, evidence.text_length());
  if (!planned.may_evict()) {
    evidence.parts().head_state = {};  // no scorer has written it
    return everything(backend, parts.counts);
  }
  const auto scores = gather_and_score(backend, spec, evidence, scorer, layer);
  return survivors(operation, backend, parts.tables.held, scores.view(), std::move(planned));
}

}  // namespace detail

namespace select {

/// Every token's score, [batch, kv_heads, tokens]; short heads end in zeros. `tokens` is a cache, an engine's
/// pages or any tile source. A cache that is not const keeps the state that the scorer writes.
template <Backend B, class S, class X, class Scorer>
auto score(const B& backend, const S& spec, X&& tokens, const Scorer& scorer, std::int32_t layer = 0) {
  auto evidence = detail::open_evidence("score", backend, tokens, detail::present_needs(scorer, tokens));
  auto scores = detail::gather_and_score(backend, spec, evidence, scorer, layer);
  detail::save_state(backend, tokens, evidence);
  return scores;
}

/// The tokens that each head keeps under the budget: its protected ones and the best scored of the others. It
/// changes no token, and waits for a device once; twice for tokens that are not in a cache.
template <Backend B, class S, class X, class Scorer>
auto choose(const B& backend, const S& spec, X&& tokens, const Scorer& scorer, const AnyBudget& budget,
            std::optional<std::int32_t> layer = {}) {
  auto evidence = detail::open_evidence("choose", backend, tokens, detail::present_needs(scorer, tokens));
  auto kept = detail::choose_from("choose", backend, spec, evidence, scorer, budget, layer);
  detail::save_state(backend, tokens, evidence);
  return kept;
}

/// The same for an engine's pages or a tile source, with the queries and mass that the engine has.
template <Backend B, class S, KeyValues X, class Scorer>
auto choose(const B& backend, const S& spec, const X& tokens, const detail::ObservedFor<B, X>& observed,
            const Scorer& scorer, const AnyBudget& budget, std::optional<std::int32_t> layer = {}) {
  auto evidence = detail::open_evidence("choose", backend, tokens, needs_of(scorer), observed);
  return detail::choose_from("choose", backend, spec, evidence, scorer, budget, layer);
}

/// Keeps what `choose` gives, and frees the rest. If the scorer has `later_needs`, the cache then records
/// only those.
template <Backend B, class S, class Cache, class Scorer>
void evict(const B& backend, const S& spec, Cache& cache, const Scorer& scorer, const AnyBudget& budget,
           std::optional<std::int32_t> layer = {}) {
  const std::int64_t length = cache.seen() - cache.first_position();
  if (cache.size() == 0 || !detail::plan("evict", scorer, budget, layer, cache.counts(), length).may_evict())
    return;
  auto change = cache.transaction();
  cache.flush(backend);
  auto evidence = detail::open_evidence("evict", backend, cache, detail::present_needs(scorer, cache));
  const auto kept = detail::choose_from("evict", backend, spec, evidence, scorer, budget, layer);
  detail::save_state(backend, cache, evidence);
  if (std::accumulate(kept.counts.begin(), kept.counts.end(), std::int64_t{}) < cache.counts().total())
    cache.keep(backend, kept, detail::Trusted{});
  if constexpr (requires { scorer.later_needs(); }) {
    Needs rest = detail::present_needs(scorer, cache);
    rest.renumber = cache.needs().renumber;
    cache.narrow(rest);
  }
  change.commit();
}

}  // namespace select
}  // namespace attn
