#pragma once

#include <cstdint>
#include <optional>

#include "attn/cache/needs.hpp"
#include "attn/select/budget.hpp"
#include "attn/select/evidence.hpp"
#include "attn/select/passes.hpp"

// A scorer is `float operator()(const auto& token) const`, and higher scores survive. One that makes several
// passes has `scores(backend, evidence) const` instead. Either may add:
//   Needs needs() const                          what it reads
//   Needs later_needs() const                    the same, once it has written its head state
//   Protected protect(std::int64_t budget) const tokens that survive whatever their scores
//   bool spares(std::int32_t layer) const        layers that stay whole
//   auto bind(backend, problem) const            as any policy, to carry a table
//   bool evicts_first() const                    a decoded token competes for a place before it attends
//   bool takes_budget() const                    false if it goes with `NoBudget` alone

namespace attn {

namespace detail {

template <class Scorer>
select::Protected protection(const Scorer& scorer, std::int64_t budget) {
  if constexpr (requires { scorer.protect(budget); }) {
    return scorer.protect(budget);
  } else {
    static_assert(
        !requires(Scorer changeable) { changeable.protect(budget); } && !requires { &Scorer::protect; },
        "attn: a scorer's protect must be `Protected protect(std::int64_t budget) const`; mind the const");
    return {};
  }
}

template <class Scorer>
bool spares(const Scorer& scorer, std::optional<std::int32_t> layer) {
  if constexpr (requires { scorer.spares(*layer); }) {
    return layer && scorer.spares(*layer);
  } else {
    static_assert(
        !requires(Scorer changeable) { changeable.spares(*layer); } && !requires { &Scorer::spares; },
        "attn: a scorer's spares must be `bool spares(int layer) const`; mind the const");
    return false;
  }
}

template <class Scorer>
bool evicts_first(const Scorer& scorer) {
  if constexpr (requires { scorer.evicts_first(); }) {
    return scorer.evicts_first();
  } else {
    static_assert(
        !requires { &Scorer::evicts_first; },
        "attn: a scorer's evicts_first must be `bool evicts_first() const`; mind the const");
    return false;
  }
}

}  // namespace detail

namespace select {

/// What a cache must record for this scorer.
template <class Scorer>
Needs needs_of(const Scorer& scorer) {
  static_assert(
      requires { scorer.later_needs(); } || !requires { &Scorer::later_needs; },
      "attn: a scorer's later_needs must be `Needs later_needs() const`; mind the const");
  if constexpr (requires { scorer.needs(); }) {
    return scorer.needs();
  } else {
    static_assert(
        !requires { &Scorer::needs; },
        "attn: a scorer's needs must be `Needs needs() const`; mind the const");
    return {};
  }
}

template <class Scorer>
bool takes_budget(const Scorer& scorer) {
  if constexpr (requires { scorer.takes_budget(); }) {
    return scorer.takes_budget();
  } else {
    static_assert(
        !requires { &Scorer::takes_budget; },
        "attn: a scorer's takes_budget must be `bool takes_budget() const`; mind the const");
    return true;
  }
}

/// Every token's score, [batch, kv_heads, tokens], from evidence that was gathered for this scorer.
template <Backend B, class T, class Space, class Scorer>
Tensor<float, Space> score(const B& backend, const Evidence<T, Space>& evidence, const Scorer& scorer) {
  if constexpr (requires { scorer.scores(backend, evidence); }) {
    Tensor<float, Space> scores = scorer.scores(backend, evidence);
    detail::check_shape("evict", "what scores() gave", scores.shape(), evidence.token_shape());
    return scores;
  } else {
    return each_token(backend, evidence, scorer);
  }
}

/// A control that protects the tokens, and spares the layers, that another method does:
/// `ProtectedLike{Random{}, H2O{}}`.
template <class Scorer, class Method>
struct ProtectedLike : Scorer {
  Method method;

  Protected protect(std::int64_t budget) const { return detail::protection(method, budget); }
  bool spares(std::int32_t layer) const { return detail::spares(method, layer); }
};

template <class Scorer, class Method>
ProtectedLike(Scorer, Method) -> ProtectedLike<Scorer, Method>;

}  // namespace select
}  // namespace attn
