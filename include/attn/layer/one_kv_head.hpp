#pragma once

#include <concepts>
#include <cstdint>
#include <type_traits>

#include "attn/core/call.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/policy.hpp"
#include "attn/mask/causal.hpp"

// Expanded MLA has keys for each head, but its policies must see one KV head, as in the absorbed form.

namespace attn::detail {

/// A bound mask, modifier or rotation that is always asked about KV head 0.
template <class P>
struct OnFirstKvHead {
  P policy;

  ATTN_HD ATTN_DETAIL_INLINE bool operator()(Site site) const {
    site.kv_head = 0;
    return policy(site);
  }
  ATTN_HD Coverage classify(TileBounds tile) const {
    tile.kv_head = 0;
    return detail::classify(policy, tile);
  }

  template <class Score>
  ATTN_HD ATTN_DETAIL_INLINE Score operator()(Score score, Site site) const {
    site.kv_head = 0;
    return modify(policy, score, site);
  }

  ATTN_HD Pairing pairing() const { return policy.pairing(); }
  ATTN_HD double attention_factor() const { return attention_factor_of(policy); }
  ATTN_HD double angle(std::int32_t pair, RotarySite site) const {
    site.kv_head = 0;
    return angle_of(policy, pair, site);
  }
};

/// Bound policies that need no such wrapper, which lets both forms run in one compiled kernel.
template <class P>
inline constexpr bool kIgnoresKvHead = std::same_as<P, NoMask> || std::same_as<P, mask::Causal> ||
                                       std::same_as<P, NoModifier> || TurnsByPosition<P>;

template <class P>
using SeeingOneKvHead = std::conditional_t<kIgnoresKvHead<P>, P, OnFirstKvHead<P>>;

/// Takes a call that was bound for one KV head to a source that has one for each query head.
template <class Source, class R, class M, class S, class B>
auto spread_over_heads(const Call<Source, R, M, Modifiers<S, B>>& call, const Source& source) {
  // These bindings stop compiling if `Modifiers` gains a member.
  const auto& [score, bias, renumber] = call.modifiers;
  CallFacts<typename Source::Value, typename Source::Space> facts = call;
  facts.problem.kv_heads = facts.problem.heads;
  return Call<Source, SeeingOneKvHead<R>, SeeingOneKvHead<M>,
              Modifiers<SeeingOneKvHead<S>, SeeingOneKvHead<B>>>{
      facts,
      source,
      SeeingOneKvHead<R>{call.rotation},
      SeeingOneKvHead<M>{call.mask},
      {SeeingOneKvHead<S>{score}, SeeingOneKvHead<B>{bias}, renumber}};
}

}  // namespace attn::detail
