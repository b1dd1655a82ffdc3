#pragma once

#include <concepts>
#include <cstdint>

#include "attn/core/spec.hpp"
#include "attn/core/view.hpp"
#include "attn/mask/causal.hpp"
#include "attn/mask/window.hpp"
#include "attn/position/alibi.hpp"
#include "attn/position/t5.hpp"
#include "attn/score/soft_cap.hpp"
#include "attn/score/temperature.hpp"

// Kernels count the keys that they read, but policies must see each one's index in the whole cache.

namespace attn::detail {

/// A mask or a modifier that is asked about a picked key's index among all that are stored.
template <class P, class Space>
struct AtStoredIndex {
  P policy;
  View<const std::int32_t, Space> picks;

  ATTN_HD ATTN_DETAIL_INLINE bool operator()(Site site) const { return policy(restored(site)); }

  template <class Score>
  ATTN_HD ATTN_DETAIL_INLINE Score operator()(Score score, Site site) const {
    return modify(policy, score, restored(site));
  }

  ATTN_HD Coverage classify(TileBounds tile) const {
    const std::int32_t* const row = picks.at(tile.batch, tile.kv_head);
    tile.k_index = {row[tile.k_index.min], row[tile.k_index.max]};
    return detail::classify(policy, tile);
  }

  ATTN_HD ATTN_DETAIL_INLINE Site restored(Site site) const {
    site.k_index = *picks.at(site.batch, site.kv_head, site.k_index);
    return site;
  }
};

/// The same before binding. It borrows the policy.
template <class P, class Space>
struct BindAtStoredIndex {
  const P* policy;
  View<const std::int32_t, Space> picks;
  std::int64_t stored;

  template <class... Arguments>
  auto operator()(Arguments... arguments) const -> decltype((*policy)(arguments...)) {
    return (*policy)(arguments...);
  }

  template <class B>
  auto bind(const B& backend, Problem problem) const {
    problem.keys = stored;
    auto bound = bind_policy(*policy, backend, problem);
    return AtStoredIndex<decltype(bound), Space>{bound, picks};
  }
};

/// Policies that need no such wrapper, which lets picked and whole calls run in one compiled kernel.
template <class P>
inline constexpr bool kIgnoresKeyIndex =
    std::same_as<P, NoMask> || std::same_as<P, mask::Causal> || std::same_as<P, mask::Window> ||
    std::same_as<P, NoModifier> || std::same_as<P, score::SoftCap> || std::same_as<P, score::Temperature> ||
    std::same_as<P, position::Alibi> || std::same_as<P, position::T5Bias>;
template <class First, class Second>
inline constexpr bool kIgnoresKeyIndex<mask::Both<First, Second>> = (kIgnoresKeyIndex<First> &&
                                                                     kIgnoresKeyIndex<Second>);
template <class First, class Second>
inline constexpr bool kIgnoresKeyIndex<Chain<First, Second>> = (kIgnoresKeyIndex<First> &&
                                                                kIgnoresKeyIndex<Second>);

template <class P, class Space>
auto at_stored_index(const P& policy, [[maybe_unused]] View<const std::int32_t, Space> picks,
                     [[maybe_unused]] std::int64_t stored) {
  if constexpr (kIgnoresKeyIndex<P>) {
    return policy;
  } else {
    return BindAtStoredIndex<P, Space>{&policy, picks, stored};
  }
}

/// The spec for reading `picks` of `stored` keys. It borrows both.
template <class R, class M, class S, class B, class Space>
decltype(auto) spec_for_picks(const Spec<R, M, S, B>& spec,
                              [[maybe_unused]] View<const std::int32_t, Space> picks,
                              [[maybe_unused]] std::int64_t stored) {
  if constexpr (kIgnoresKeyIndex<M> && kIgnoresKeyIndex<S> && kIgnoresKeyIndex<B>) {
    return (spec);
  } else {
    const auto& parts = spec.parts();
    auto mask = at_stored_index(parts.mask, picks, stored);
    auto score = at_stored_index(parts.score, picks, stored);
    auto bias = at_stored_index(parts.bias, picks, stored);
    return Spec<R, decltype(mask), decltype(score), decltype(bias)>(
        {parts.rotation, mask, score, bias, parts.scale, parts.sinks});
  }
}

}  // namespace attn::detail
