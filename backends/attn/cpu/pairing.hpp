#pragma once

#include <concepts>
#include <type_traits>

#include "attn/core/element.hpp"
#include "attn/core/policy.hpp"
#include "attn/core/scratch.hpp"
#include "attn/cpu/build.hpp"

// Where `Paired` takes the place of `Wide`. Builds without the instruction see only its names.
#if defined(ATTN_DETAIL_BF16_DOT)
#include "attn/cpu/paired_queries.hpp"
#include "attn/cpu/paired_tile.hpp"
#endif

namespace attn::detail::cpu {
inline namespace ATTN_DETAIL_BUILD {

#if defined(ATTN_DETAIL_BF16_DOT)
inline constexpr bool kHasBf16Dot = true;
#else
inline constexpr bool kHasBf16Dot = false;
struct Paired;
class PairedQueries;
template <class Plain, class C>
class PairedTile;
#endif

template <class C>
inline constexpr bool kTakesPairs = kHasBf16Dot&& std::same_as<typename C::Value, bf16>;

/// A rotated query is no longer bf16, so its first product stays in fp32.
template <class Layout, class C>
inline constexpr bool kPairsQueries =
    std::same_as<Layout, Paired>&& std::same_as<decltype(C::rotation), NoRotation>;

/// Stands in for `PairedQueries`.
struct UnpairedQueries {
  UnpairedQueries(int /*panels*/, int /*dim*/, double scale, Arena& /*arena*/)
      : whole(static_cast<float>(scale)) {}
  float scale() const { return whole; }

  float whole;
};

template <class Layout, class C>
using PairingFor = std::conditional_t<kPairsQueries<Layout, C>, PairedQueries, UnpairedQueries>;

}  // namespace ATTN_DETAIL_BUILD
}  // namespace attn::detail::cpu
