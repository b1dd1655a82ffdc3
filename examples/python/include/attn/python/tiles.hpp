#pragma once

#include <concepts>

#include "attn/core/bit_cast.hpp"
#include "attn/cpu/labels.hpp"
#include "attn/cpu/narrow.hpp"
#include "attn/cpu/wide.hpp"

// Python chooses policies at run time. A kernel makes one virtual call for each policy and tile, and the loop
// over the tile's sites lies on the policy's side of that call, where it vectorises.

namespace attn::python::detail {

namespace cpu = attn::detail::cpu;

using WideTile = cpu::LabelledTile<cpu::Wide>;
using NarrowTile = cpu::LabelledTile<cpu::Narrow>;

/// Calls `use` with the tile as one of those two. Layouts that derive from `Wide` place their sites as it
/// does.
template <class Layout, class Use>
void with_tile(const cpu::PanelSites<Layout>& panel, const cpu::TileSites& keys, int count, const Use& use) {
  if constexpr (std::derived_from<Layout, cpu::Wide> && !std::same_as<Layout, cpu::Wide>) {
    use(WideTile{attn::detail::bit_cast<cpu::PanelSites<cpu::Wide>>(panel), keys, count});
  } else {
    use(cpu::LabelledTile<Layout>{panel, keys, count});
  }
}

}  // namespace attn::python::detail
