#pragma once

#include <cstdint>

#include "attn/core/dropout.hpp"
#include "attn/core/macros.hpp"
#include "attn/cpu/build.hpp"
#include "attn/cpu/panel.hpp"
#include "attn/cpu/wide.hpp"

namespace attn::detail::cpu {
inline namespace ATTN_DETAIL_BUILD {

/// Calls `visit(offset into a wide panel's logits, dropout's factor)`, in a loop that vectorises.
template <class Visit>
[[gnu::noinline, gnu::flatten]] void for_each_draw(const Draws draws, const PanelSites<Wide>& panel,
                                                   const TileSites& tile, int count, const Visit visit) {
  std::uint64_t states[Wide::kRows];
  for (int row = 0; row < Wide::kRows; ++row) {
    states[row] =
        draws.row({.batch = panel.bounds[0].batch, .head = panel.head[row], .q_pos = panel.q_pos[row]});
  }
  const auto gain = static_cast<float>(draws.gain);
  for (std::int64_t key = 0; key < count; ++key) {
    const std::int32_t k_pos = tile.k_pos[key];
    ATTN_DETAIL_INDEPENDENT
    for (int row = 0; row < Wide::kRows; ++row) {
      visit(key * Wide::kRows + row, math::select(draws.keeps(states[row], k_pos), gain, 0.0F));
    }
  }
}

}  // namespace ATTN_DETAIL_BUILD
}  // namespace attn::detail::cpu
