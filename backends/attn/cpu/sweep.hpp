#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <utility>

#include "attn/core/policy.hpp"
#include "attn/core/rotate.hpp"
#include "attn/core/scratch.hpp"
#include "attn/cpu/build.hpp"
#include "attn/cpu/labels.hpp"
#include "attn/cpu/pairing.hpp"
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

/// Modifiers that are chosen at run time, as Python's are, bring their own loops: `modify_tile` and
/// `modify_tile_with_slopes`, which are found in their namespace.
template <class M>
inline constexpr bool kModifiesTiles = false;

/// The loop that `attend`, `key_mass` and `backward` share: a block of queries passes over tiles of keys,
/// making logits.
template <class Layout, class C>
class Sweep {
  static constexpr int kRows = Layout::kRows;
  static constexpr int kStripRows = Layout::kStripRows;
  static constexpr int kCells = kRows * Layout::kTileKeys;

  /// The usual segment. Its logits take half of L1.
  static constexpr int kSpanTiles = Layout::kMayReadInOrder ? Segments::kLeastKeys / Layout::kTileKeys : 1;

 public:
  Sweep(const C& call, const Blocking<Layout>& blocking, const float* rotated, Arena& arena)
      : call_(call),
        blocking_(blocking),
        dim_(static_cast<int>(call.problem.dim)),
        width_(Layout::padded(dim_)),
        tile_(call, rotated, arena),
        pairing_(blocking.panels, dim_, call.scale, arena),
        sites_(arena.take<PanelSites<Layout>>(blocking.panels)),
        queries_(arena.take<float>(std::int64_t{blocking.panels} * kRows * width_)),
        rows_(arena.take<float>(kStripRows * round_up(dim_, kLanes))),
        logits_(arena.take<float>(kSpanTiles * kCells)),
        visible_(arena.take<std::int32_t>(kSpanTiles * kCells)) {}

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

  /// The block's strips that are in use, and below how many of one's rows are real queries.
  int strips() const { return (panels_ - 1) * Layout::kStrips + sites_[panels_ - 1].strips; }
  int lanes(int strip) const { return sites_[strip / Layout::kStrips].lanes[strip % Layout::kStrips]; }

  /// The query half of the sites of one of the block's rows.
  Site query(int row) const {
    const PanelSites<Layout>& panel = sites_[row / kRows];
    const int own = row % kRows;
    return {head_.batch, panel.head[own], head_.kv_head, panel.q_pos[own], 0, panel.q_index[own], 0};
  }

  const PanelSites<Layout>& sites(int panel) const { return sites_[panel]; }

  /// Calls `visit(row, query(row))` for each real query.
  template <class Visit>
  void for_each_row(const Visit& visit) const {
    for (int strip = 0; strip < strips(); ++strip) {
      for (int row = strip * kStripRows; row < strip * kStripRows + lanes(strip); ++row)
        visit(row, query(row));
    }
  }

  /// Widens, rotates and scales a query into a row of whole vectors.
  void copy_query(Site site, float* row) const {
    widen(call_.q.at(call_.local(site.batch), site.head, site.q_index), call_.q.stride(3), dim_, row);
    if constexpr (!std::same_as<decltype(call_.rotation), NoRotation>) {
      rotate_row(call_.rotation, call_.rotary_query(site), row);
    }
    const Floats scale = splat(pairing_.scale());
    for (int c = 0; c < dim_; c += kLanes) store(row + c, load(row + c) * scale);
  }

  /// False if the mask's `classify` rules out all these keys for the whole block.
  [[gnu::noinline]] bool may_see(Range keys) const {
    const Range positions = position_range(call_.source, head_, keys);
    for (int panel = 0; panel < panels_; ++panel) {
      if (coverage(sites_[panel], positions, keys) != Coverage::Empty) return true;
    }
    return false;
  }

  /// Cuts the keys into runs of `step`, and counts those at the start that `may_see` rules out. It asks about
  /// ever more at once, so a window finds its keys in steps that grow as the logarithm of the length.
  [[gnu::noinline]] std::int64_t hidden_runs(std::int64_t first, std::int64_t last, std::int64_t step) const {
    std::int64_t hidden = 0;
    for (std::int64_t leap = 1; first + hidden * step <= last;) {
      const std::int64_t from = first + hidden * step;
      if (!may_see({static_cast<std::int32_t>(from),
                    static_cast<std::int32_t>(std::min(from + leap * step - 1, last))})) {
        hidden += std::exchange(leap, 2 * leap);
      } else if (leap > 1) {
        leap = std::max<std::int64_t>(leap / 4, 1);
      } else {
        break;
      }
    }
    return hidden;
  }

  /// The first segment from `segment` on that `may_see`; their count or more if there is none.
  std::int64_t next_seen(const Segments& segments, std::int64_t segment) const {
    return segment + hidden_runs(segment * segments.length, segments.keys - 1, segments.length);
  }

  /// Calls `consume(Logits)` for each tile of `keys` and each panel that sees some of it.
  template <class Consume>
  void run(Range keys, const Consume& consume) {
    if constexpr (Layout::kMayReadInOrder) {
      if (tile_.read_in_order(strips())) return run_in_two_passes(keys, consume);
    }
    for (std::int64_t first = keys.min; first <= keys.max; first += Layout::kTileKeys) {
      move_to(first, keys);
      bool is_seen = false;
      for (int panel = 0; panel < panels_; ++panel) {
        const Logits logits = make_logits(panel, 0);
        if (logits.count > 0) consume(logits);
        is_seen = is_seen || logits.count > 0;
      }
      if (!is_seen)
        first += Layout::kTileKeys * hidden_runs(first + Layout::kTileKeys, keys.max, Layout::kTileKeys);
    }
  }

 private:
  /// Each turn between K and V sets the hardware's prefetcher back, so a span's logits are all made first.
  template <class Consume>
  void run_in_two_passes(Range keys, const Consume& consume) {
    constexpr std::int64_t kSpan = kSpanTiles * Layout::kTileKeys;
    for (std::int64_t first = keys.min; first <= keys.max;
         first += kSpan * (1 + hidden_runs(first + kSpan, keys.max, kSpan))) {
      const std::int64_t tiles =
          std::min<std::int64_t>(kSpanTiles, ceil_div(keys.max + 1 - first, Layout::kTileKeys));
      Logits made[kSpanTiles];
      for (int tile = 0; tile < tiles; ++tile) {
        move_to(first + tile * Layout::kTileKeys, keys);
        made[tile] = make_logits(0, tile);
      }
      for (int tile = 0; tile < tiles; ++tile) {
        if (made[tile].count == 0) continue;
        move_to(first + tile * Layout::kTileKeys, keys);
        consume(made[tile]);
      }
    }
  }

  void move_to(std::int64_t first, Range keys) {
    const std::int64_t last = std::min<std::int64_t>(first + Layout::kTileKeys - 1, keys.max);
    tile_.move_to(head_, {static_cast<std::int32_t>(first), static_cast<std::int32_t>(last)});
  }

  void place(PanelSites<Layout>& panel, int slot, std::int64_t strip) const {
    const std::int64_t group = call_.group();
    const bool mixes = blocking_.mixes_heads;
    const std::int64_t first = (mixes ? strip : strip / group) * kStripRows;
    const std::int64_t lanes =
        std::min<std::int64_t>(kStripRows, call_.problem.queries * (mixes ? group : 1) - first);
    const int row = slot * kStripRows;
    Range positions{INT32_MAX, INT32_MIN};
    for (int lane = 0; lane < kStripRows; ++lane) {
      const std::int64_t nth = first + std::min<std::int64_t>(lane, lanes - 1);
      const auto index = static_cast<std::int32_t>(mixes ? nth / group : nth);
      const auto head = static_cast<std::int32_t>(head_.kv_head * group + (mixes ? nth : strip) % group);
      const std::int32_t position = call_.query_position(head_, head, index);
      panel.head[row + lane] = head;
      panel.q_index[row + lane] = index;
      panel.q_pos[row + lane] = position;
      positions = {smaller(positions.min, position), larger(positions.max, position)};
    }
    const Range indices{panel.q_index[row], panel.q_index[row + kStripRows - 1]};
    panel.bounds[slot] = {head_.batch, panel.head[row], head_.kv_head, positions, {}, indices, {}};
    panel.lanes[slot] = static_cast<int>(lanes);
    panel.mixes_heads = mixes;
  }

  /// Copies the block's queries into the layout's order. Padding is zeros.
  [[gnu::noinline]] void pack() {
    const std::int64_t stride = round_up(dim_, kLanes);
    for (int strip = 0; strip < panels_ * Layout::kStrips; ++strip) {
      std::fill_n(rows_, kStripRows * stride, 0.0F);
      for (int lane = 0; strip < strips() && lane < lanes(strip); ++lane) {
        copy_query(query(strip * kStripRows + lane), rows_ + lane * stride);
      }
      float* const panel = queries_ + std::int64_t{strip} / Layout::kStrips * kRows * width_;
      Layout::pack(rows_, stride, dim_,
                   panel + cell<Layout>(strip % Layout::kStrips * kStripRows, 0, width_));
      if constexpr (kPairsQueries<Layout, C>) {
        if ((strip + 1) % Layout::kStrips == 0) pairing_.take(strip / Layout::kStrips, panel);
      }
    }
  }

  Coverage coverage(const PanelSites<Layout>& panel, Range k_pos, Range k_index) const {
    // Bounds have one head, so a strip of several is asked about each.
    const int step = kStripRows > 1 && panel.mixes_heads ? 1 : kStripRows;
    Coverage whole = Coverage::Empty;
    for (int row = 0; row < panel.strips * kStripRows; row += step) {
      TileBounds bounds = panel.bounds[row / kStripRows];
      bounds.head = panel.head[row];
      bounds.k_pos = k_pos;
      bounds.k_index = k_index;
      const Coverage part = classify(call_.mask, bounds);
      if (row > 0 && part != whole) return Coverage::Partial;
      whole = part;
    }
    return whole;
  }

  /// Writes them to the `slot`th of a span's places.
  Logits make_logits(int panel, int slot) {
    std::int32_t* const visible = visible_ + slot * kCells;
    const PanelSites<Layout>& sites = sites_[panel];
    Logits logits{panel, sites.strips, 0, logits_ + slot * kCells, nullptr};
    const Coverage seen = coverage(sites, tile_.positions(), tile_.indices());
    if (seen == Coverage::Empty) return logits;
    logits.count = tile_.count();
    if (seen == Coverage::Partial) {
      if constexpr (kReadsLabels<decltype(call_.mask)>) {
        LabelledTile<Layout>{sites, tile_.sites(), logits.count}.ask(call_.mask, visible);
      } else {
        ask_mask(call_.mask, sites, tile_.sites(), logits.count, visible);
      }
      logits.visible = visible;
      logits.count = Layout::reach(visible, sites.strips, logits.count);
      if (logits.count == 0) return logits;
    }
    if (!std::exchange(is_packed_, true)) pack();
    tile_.look_ahead(panels_);
    const float* const packed = queries_ + std::int64_t{panel} * kRows * width_;
    if constexpr (kPairsQueries<Layout, C>) {
      pairing_.dot(panel, packed, sites.strips, tile_, logits.count, logits.values);
    } else {
      Layout::dot(packed, sites.strips, tile_.keys(), logits.count, dim_, logits.values, tile_.ahead());
    }
    if constexpr (kModifiesTiles<decltype(call_.modifiers)>) {
      modify_tile(call_.modifiers, sites, tile_, logits.count, logits.values);
    } else if constexpr (!decltype(call_.modifiers)::kNone) {
      apply_modifiers(call_.modifiers, call_.first_query(head_), sites, tile_.sites(), logits.count,
                      logits.values);
    }
    if (logits.visible != nullptr) Layout::hide(logits.values, visible, sites.strips, logits.count);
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
  PairingFor<Layout, C> pairing_;
  PanelSites<Layout>* sites_;
  float* queries_;
  float* rows_;  ///< one strip's queries
  float* logits_;
  std::int32_t* visible_;
  Head head_;
  int panels_ = 0;
  bool is_packed_ = false;
};

}  // namespace ATTN_DETAIL_BUILD
}  // namespace attn::detail::cpu
