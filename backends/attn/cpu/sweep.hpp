#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <utility>

#include "attn/core/policy.hpp"
#include "attn/core/rotate.hpp"
#include "attn/core/scratch.hpp"
#include "attn/cpu/build.hpp"
#include "attn/cpu/panel.hpp"
#include "attn/cpu/plan.hpp"
#include "attn/cpu/tile.hpp"

namespace attn::detail::cpu {
inline namespace ATTN_DETAIL_BUILD {

/// Where (row, column) lies in one of a panel's matrices, which is `width` columns wide.
template <class Layout>
constexpr int cell(int row, int column, int width) {
  return Layout::kInterleave == 1 ? row * width + column : column * Layout::kInterleave + row;
}

/// One panel's logits for one tile, with every policy applied.
struct Logits {
  int panel;
  int strips;
  int count;  ///< keys; those after the last visible one are cut off
  float* values;
  const std::int32_t* visible;  ///< null if the mask keeps them all
};

/// The loop that `attend` and `key_mass` share: a block of queries passes over tiles of keys, making logits.
template <class Layout, class C>
class Sweep {
  static constexpr int kRows = Layout::kRows;
  static constexpr int kStripRows = Layout::kStripRows;

 public:
  Sweep(const C& call, const Blocking<Layout>& blocking, const float* rotated, Arena& arena)
      : call_(call),
        blocking_(blocking),
        dim_(static_cast<int>(call.problem.dim)),
        width_(Layout::padded(dim_)),
        tile_(call, rotated, arena),
        sites_(arena.take<PanelSites<Layout>>(blocking.panels)),
        queries_(arena.take<float>(std::int64_t{blocking.panels} * kRows * width_)),
        row_(arena.take<float>(dim_)),
        logits_(arena.take<float>(kRows * Layout::kTileKeys)),
        visible_(arena.take<std::int32_t>(kRows * Layout::kTileKeys)) {}

  /// Moves to one of a KV head's blocks. Strips go through the group's heads first, so that a panel spans few
  /// positions and wastes little on a causal diagonal.
  void select(Head head, std::int64_t block) {
    head_ = head;
    is_packed_ = false;
    const std::int64_t first = block * blocking_.panels * Layout::kStrips;
    const std::int64_t strips =
        std::min<std::int64_t>(blocking_.panels * Layout::kStrips, blocking_.strips - first);
    panels_ = static_cast<int>(ceil_div(strips, Layout::kStrips));
    for (int strip = 0; strip < panels_ * Layout::kStrips; ++strip) {
      PanelSites<Layout>& panel = sites_[strip / Layout::kStrips];
      if (strip < strips) panel.strips = strip % Layout::kStrips + 1;
      place(panel, strip % Layout::kStrips, first + std::min<std::int64_t>(strip, strips - 1));
    }
  }

  int panels() const { return panels_; }
  Tile<Layout, C>& tile() { return tile_; }

  /// Calls `visit(row, site)` for the panel's real queries, leaving out the padding.
  template <class Visit>
  void for_each_query(int panel, const Visit& visit) const {
    const PanelSites<Layout>& sites = sites_[panel];
    for (int strip = 0; strip < sites.strips; ++strip) {
      const TileBounds& bounds = sites.bounds[strip];
      for (int lane = 0; lane <= bounds.q_index.max - bounds.q_index.min; ++lane) {
        const int row = strip * kStripRows + lane;
        visit(row,
              Site{bounds.batch, bounds.head, bounds.kv_head, sites.q_pos[row], 0, sites.q_index[row], 0});
      }
    }
  }

  /// False if the mask's `classify` rules out all these keys for the whole block.
  [[gnu::noinline]] bool may_see(Range keys) const {
    const Range positions = position_range(call_.source, head_, keys);
    for (int panel = 0; panel < panels_; ++panel) {
      if (coverage(sites_[panel], positions, keys) != Coverage::Empty) return true;
    }
    return false;
  }

  /// Calls `consume(Logits)` for each tile of `keys` and each panel that sees some of it.
  template <class Consume>
  void run(Range keys, const Consume& consume) {
    for (std::int64_t first = keys.min; first <= keys.max; first += Layout::kTileKeys) {
      const std::int64_t last = std::min<std::int64_t>(first + Layout::kTileKeys - 1, keys.max);
      tile_.move_to(head_, {static_cast<std::int32_t>(first), static_cast<std::int32_t>(last)});
      for (int panel = 0; panel < panels_; ++panel) {
        const Logits logits = make_logits(panel);
        if (logits.count > 0) consume(logits);
      }
    }
  }

 private:
  void place(PanelSites<Layout>& panel, int slot, std::int64_t strip) const {
    const auto head = static_cast<std::int32_t>(head_.kv_head * call_.group() + strip % call_.group());
    const std::int64_t first = strip / call_.group() * kStripRows;
    const Range indices{static_cast<std::int32_t>(first),
                        static_cast<std::int32_t>(std::min(first + kStripRows, call_.problem.queries) - 1)};
    std::int32_t* const q_pos = panel.q_pos + slot * kStripRows;
    Range positions{INT32_MAX, INT32_MIN};
    for (int lane = 0; lane < kStripRows; ++lane) {
      const std::int32_t index = indices.min + std::min(lane, indices.max - indices.min);
      panel.q_index[slot * kStripRows + lane] = index;
      q_pos[lane] = call_.query_site(head_.batch, head, index).q_pos;
      positions = {smaller(positions.min, q_pos[lane]), larger(positions.max, q_pos[lane])};
    }
    panel.bounds[slot] = {head_.batch, head, head_.kv_head, positions, {}, indices, {}};
  }

  /// Widens, rotates and scales the block's queries into the layout's order.
  [[gnu::noinline]] void pack() {
    std::fill_n(queries_, std::int64_t{panels_} * kRows * width_, 0.0F);
    const auto scale = static_cast<float>(call_.scale);
    for (int panel = 0; panel < panels_; ++panel) {
      float* const packed = queries_ + std::int64_t{panel} * kRows * width_;
      for_each_query(panel, [&](int row, Site site) {
        widen(call_.q.at(call_.local(site.batch), site.head, site.q_index), call_.q.stride(3), dim_, row_);
        if constexpr (!std::same_as<decltype(call_.rotation), NoRotation>) {
          rotate_row(call_.rotation, call_.rotary_query(site), row_);
        }
        for (int c = 0; c < dim_; ++c) packed[cell<Layout>(row, c, width_)] = row_[c] * scale;
      });
    }
  }

  Coverage coverage(const PanelSites<Layout>& panel, Range k_pos, Range k_index) const {
    Coverage whole = Coverage::Empty;
    for (int strip = 0; strip < panel.strips; ++strip) {
      TileBounds bounds = panel.bounds[strip];
      bounds.k_pos = k_pos;
      bounds.k_index = k_index;
      const Coverage part = classify(call_.mask, bounds);
      if (strip > 0 && part != whole) return Coverage::Partial;
      whole = part;
    }
    return whole;
  }

  Logits make_logits(int panel) {
    const PanelSites<Layout>& sites = sites_[panel];
    Logits logits{panel, sites.strips, 0, logits_, nullptr};
    const Coverage seen = coverage(sites, tile_.positions(), tile_.indices());
    if (seen == Coverage::Empty) return logits;
    logits.count = tile_.count();
    if (seen == Coverage::Partial) {
      ask_mask(call_.mask, sites, tile_.sites(), logits.count, visible_);
      logits.visible = visible_;
      logits.count = Layout::reach(visible_, sites.strips, logits.count);
      if (logits.count == 0) return logits;
    }
    if (!std::exchange(is_packed_, true)) pack();
    if constexpr (Layout::kLooksAhead) tile_.look_ahead(panels_);
    Layout::dot(queries_ + std::int64_t{panel} * kRows * width_, sites.strips, tile_.keys(), logits.count,
                dim_, logits_, tile_.ahead());
    if constexpr (!decltype(call_.modifiers)::kNone) {
      apply_modifiers(call_.modifiers, call_.first_query(head_), sites, tile_.sites(), logits.count, logits_);
    }
    if (logits.visible != nullptr) Layout::hide(logits_, visible_, sites.strips, logits.count);
    return logits;
  }

  // These two take their policy by value, so that the compiler knows that no store changes it, and flatten,
  // so that a user's policy is inlined however long it is.

  template <class M>
  [[gnu::noinline, gnu::flatten]] static void ask_mask(const M mask, const PanelSites<Layout>& panel,
                                                       const TileSites& tile, int count,
                                                       std::int32_t* __restrict visible) {
    Layout::for_each_site(panel, tile, count,
                          [&](std::int64_t at, Site site) { visible[at] = mask(site) ? 1 : 0; });
  }

  template <class M>
  [[gnu::noinline, gnu::flatten]] static void apply_modifiers(const M modifiers, std::int32_t first_query,
                                                              const PanelSites<Layout>& panel,
                                                              const TileSites& tile, int count,
                                                              float* __restrict logits) {
    Layout::for_each_site(panel, tile, count, [&](std::int64_t at, Site site) {
      logits[at] = modifiers(logits[at], site, first_query);
    });
  }

  const C& call_;
  const Blocking<Layout>& blocking_;
  int dim_;
  int width_;
  Tile<Layout, C> tile_;
  PanelSites<Layout>* sites_;
  float* queries_;
  float* row_;
  float* logits_;
  std::int32_t* visible_;
  Head head_;
  int panels_ = 0;
  bool is_packed_ = false;
};

}  // namespace ATTN_DETAIL_BUILD
}  // namespace attn::detail::cpu
