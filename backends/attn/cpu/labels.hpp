#pragma once

#include <cstdint>

#include "attn/core/compose.hpp"
#include "attn/core/site.hpp"
#include "attn/cpu/build.hpp"
#include "attn/cpu/panel.hpp"

// Some masks look up a label for the query and one for the key, such as their documents, and compare the two.
// A lookup at each site would keep the loop from vectorising, so here each row and each key is looked up
// once.

namespace attn::mask {
template <class Inner>
struct Not;
}  // namespace attn::mask

namespace attn::detail::cpu {
inline namespace ATTN_DETAIL_BUILD {

/// A mask that is chosen at run time, as Python's are, has `narrow(tile, visible)` and so is called once a
/// tile.
template <class M>
concept NarrowsTiles = M::kNarrowsTiles;

/// Whether a mask, or any of those that it joins, compares labels or narrows whole tiles.
template <class M>
inline constexpr bool kReadsLabels = NarrowsTiles<M> || requires(const M& mask) {
  M::keeps_labels(mask.label(0, 0), 0);
};
template <class First, class Second>
inline constexpr bool kReadsLabels<mask::Both<First, Second>> = kReadsLabels<First> || kReadsLabels<Second>;
template <class Inner>
inline constexpr bool kReadsLabels<mask::Not<Inner>> = kReadsLabels<Inner>;

/// Applies such a mask to a tile, one of its parts after another.
template <class Layout>
struct LabelledTile {
  static constexpr int kSites = Layout::kRows * Layout::kTileKeys;

  const PanelSites<Layout>& panel;
  const TileSites& tile;
  int count;

  template <class M>
  void ask(const M& mask, std::int32_t* visible) const {
    for (int at = 0; at < kSites; ++at) visible[at] = 1;
    narrow(mask, visible);
  }

  /// Hides what `mask` hides. A part without labels is asked only about the sites that are left, as `&`
  /// promises.
  template <class M>
  [[gnu::noinline, gnu::flatten]] void narrow(const M mask, std::int32_t* __restrict visible) const {
    if constexpr (NarrowsTiles<M>) {
      mask.narrow(*this, visible);
    } else if constexpr (kReadsLabels<M>) {
      // The labels take the place of the positions, so the layout's own loop pairs them up.
      PanelSites<Layout> queries = panel;
      TileSites keys;
      const std::int32_t batch = panel.bounds[0].batch;
      for (int row = 0; row < Layout::kRows; ++row) queries.q_pos[row] = mask.label(batch, panel.q_pos[row]);
      for (int strip = 0; strip < Layout::kStrips; ++strip)
        queries.bounds[strip].q_pos.min = mask.label(batch, panel.bounds[strip].q_pos.min);
      for (int key = 0; key < Layout::padded(count); ++key) {
        keys.k_pos[key] = mask.label(batch, tile.k_pos[key]);
        keys.k_index[key] = 0;
      }
      Layout::for_each_site(queries, keys, count, [&](std::int64_t at, Site labels) {
        visible[at] &= M::keeps_labels(labels.q_pos, labels.k_pos) ? 1 : 0;
      });
    } else {
      Layout::for_each_site(panel, tile, count, [&](std::int64_t at, Site site) {
        visible[at] = visible[at] != 0 && mask(site) ? 1 : 0;
      });
    }
  }

  template <class First, class Second>
  requires kReadsLabels<mask::Both<First, Second>>
  void narrow(const mask::Both<First, Second> both, std::int32_t* visible) const {
    narrow(both.first, visible);
    narrow(both.second, visible);
  }

  template <class Inner>
  requires kReadsLabels<Inner>
  void narrow(const mask::Not<Inner> complement, std::int32_t* __restrict visible) const {
    std::int32_t inside[kSites];
    for (int at = 0; at < kSites; ++at) inside[at] = visible[at];
    narrow(complement.inner, inside);
    for (int at = 0; at < kSites; ++at) visible[at] ^= inside[at];
  }
};

}  // namespace ATTN_DETAIL_BUILD
}  // namespace attn::detail::cpu
