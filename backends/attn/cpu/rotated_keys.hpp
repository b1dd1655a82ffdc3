#pragma once

#include <algorithm>
#include <cstdint>

#include "attn/cpu/build.hpp"
#include "attn/cpu/plan.hpp"
#include "attn/cpu/team.hpp"
#include "attn/cpu/tile.hpp"

namespace attn::detail::cpu {
inline namespace ATTN_DETAIL_BUILD {

/// How many floats to set aside for rotating every key once, ahead of the loop. With 0, each tile is rotated
/// as it is read, to the same bits: that is faster when few blocks read it, and it keeps the copy of long
/// 16-bit keys from outgrowing the keys themselves. In a very long text, memory is scarcer than the time that
/// a copy saves.
template <class Layout, class C>
std::int64_t rotated_floats(const C& call, const Blocking<Layout>& blocking) {
  constexpr std::int64_t kMostGrowth = 8 << 20;
  constexpr std::int64_t kMostKeys = 1 << 17;
  constexpr auto kGrowthPerElement = static_cast<std::int64_t>(sizeof(float) - sizeof(typename C::Value));
  const std::int64_t floats = blocking.heads * call.problem.keys * call.problem.dim;
  const bool pays =
      call.rotate_keys && !Layout::kStreams && blocking.per_head > 2 && call.problem.keys <= kMostKeys;
  return pays && floats * kGrowthPerElement <= kMostGrowth ? floats : 0;
}

template <class Layout, class C>
void rotate_keys(const Team& team, const C& call, const Blocking<Layout>& blocking, float* rotated) {
  if constexpr (!Layout::kStreams && !std::same_as<decltype(call.rotation), NoRotation>) {
    const std::int64_t tiles = ceil_div(call.problem.keys, kMostTileKeys);
    team.run(rotated == nullptr ? 0 : blocking.heads * tiles, [&](int /*worker*/, std::int64_t task) {
      const Head head = blocking.head(task / tiles);
      const std::int64_t end =
          std::min<std::int64_t>((task % tiles + 1) * kMostTileKeys, call.source.count(head));
      for (std::int64_t index = task % tiles * kMostTileKeys; index < end; ++index) {
        copy_key(call, head, static_cast<std::int32_t>(index),
                 rotated + (task / tiles * call.problem.keys + index) * call.problem.dim);
      }
    });
  }
}

}  // namespace ATTN_DETAIL_BUILD
}  // namespace attn::detail::cpu
