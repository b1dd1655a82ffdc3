#pragma once

#include <concepts>
#include <cstdint>

#include "attn/core/call.hpp"
#include "attn/core/compose.hpp"
#include "attn/core/dual.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/policy.hpp"
#include "attn/core/site.hpp"

namespace attn::detail {

/// The tables that gradients reach. A modifier that adds an entry of one to the score says which in
/// `kLearned`, and so does what its `bind` returns.
enum class Learned : std::uint8_t { Bias, T5 };

/// How many links of a chain of modifiers add such a table.
template <Learned Table, class M>
inline constexpr int kAdders = requires {
  requires M::kLearned == Table;
}
? 1 : 0;
template <Learned Table, class First, class Second>
inline constexpr int kAdders<Table, Chain<First, Second>> = kAdders<Table, First> + kAdders<Table, Second>;
template <Learned Table, class S, class B>
inline constexpr int kAdders<Table, Modifiers<S, B>> = kAdders<Table, S> + kAdders<Table, B>;

/// The first of them, in a modifier, a chain, a call's `Modifiers` or a spec's parts.
template <Learned Table, class M>
ATTN_HD const auto& adder_of(const M& links) {
  if constexpr (requires { requires M::kLearned == Table; }) {
    return links;
  } else {
    if constexpr (requires { links.first; }) {
      if constexpr (kAdders<Table, decltype(links.first)> != 0) {
        return adder_of<Table>(links.first);
      } else {
        return adder_of<Table>(links.second);
      }
    } else if constexpr (kAdders<Table, decltype(links.score)> != 0) {
      return adder_of<Table>(links.score);
    } else {
      return adder_of<Table>(links.bias);
    }
  }
}

template <class M>
concept GivesDerivative = requires(const M& modifier, float score, Site site) {
  { modifier.derivative(score, site) } -> std::floating_point;
};

template <class M>
concept MeansToGiveDerivative = requires(M& modifier, float& score, Site& site) {
  modifier.derivative(score, site);
};

template <class M, class R>
concept TakesDuals = requires(const M& modifier, math::Dual<R> score, Site site) {
  { modifier(score, site) } -> std::same_as<math::Dual<R>>;
};

/// The derivative of one modifier by its score.
template <class M, class R>
ATTN_HD ATTN_DETAIL_FLATTENED R slope_of(const M& modifier, R score, Site site) {
  if constexpr (GivesDerivative<M>) {
    using Accepted = decltype(modifier.derivative(score, site));
    return static_cast<R>(modifier.derivative(static_cast<Accepted>(score), site));
  } else {
    static_assert(
        !MeansToGiveDerivative<M>,
        "attn: derivative must be `float derivative(float score, attn::Site) const`; mind the const");
    static_assert(TakesDuals<M, R> || MeansToGiveDerivative<M>,
                  "attn: backward needs this modifier's derivative. Make it `template <class Score> Score "
                  "operator()(Score score, attn::Site) const`, or add `float derivative(float score, "
                  "attn::Site) const`. If the modifier has a bind(), do so on what that returns");
    if constexpr (TakesDuals<M, R>) return modifier(math::Dual<R>{score, 1}, site).slope;
  }
  return 0;
}

template <class P, class R>
ATTN_HD ATTN_DETAIL_FLATTENED R slope_of(const Borrowed<P>& modifier, R score, Site site) {
  return slope_of(*modifier.policy, score, site);
}

/// A final logit, and its derivatives by the scaled product and by each table's entry.
template <class R>
struct Slopes {
  R logit;
  R by_product = 1;
  R by_bias = 0;
  R by_t5 = 0;

  /// `Before` is the chain that has been passed, so that no slope of a table that it lacks is computed.
  template <class Before, class M>
  ATTN_HD ATTN_DETAIL_FLATTENED void pass(const M& modifier, Site site) {
    if constexpr (kAdders<Learned::Bias, M> != 0) {
      by_bias = 1;
    } else if constexpr (kAdders<Learned::T5, M> != 0) {
      by_t5 = 1;
    } else {
      const R slope = slope_of(modifier, logit, site);
      by_product *= slope;
      if constexpr (kAdders<Learned::Bias, Before> != 0) by_bias *= slope;
      if constexpr (kAdders<Learned::T5, Before> != 0) by_t5 *= slope;
    }
    logit = modify(modifier, logit, site);
  }

  template <class Before, class First, class Second>
  ATTN_HD ATTN_DETAIL_FLATTENED void pass(const Chain<First, Second>& chain, Site site) {
    pass<Before>(chain.first, site);
    pass<Chain<Before, First>>(chain.second, site);
  }
};

/// For keys in plain tensors, whose encoders see the site as it is. Where the logit comes out as minus
/// infinity, the slopes may be anything, NaN included.
template <class S, class B, class R>
ATTN_HD ATTN_DETAIL_FLATTENED Slopes<R> slopes_of(const Modifiers<S, B>& modifiers, R scaled_product,
                                                  Site site) {
  Slopes<R> slopes{scaled_product};
  slopes.template pass<NoModifier>(modifiers.score, site);
  slopes.template pass<S>(modifiers.bias, site);
  return slopes;
}

}  // namespace attn::detail
