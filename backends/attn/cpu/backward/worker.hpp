#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <type_traits>

#include "attn/core/dropout.hpp"
#include "attn/core/gradient_job.hpp"
#include "attn/core/slopes.hpp"
#include "attn/cpu/backward/products.hpp"
#include "attn/cpu/backward/tables.hpp"
#include "attn/cpu/backward/turn.hpp"
#include "attn/cpu/build.hpp"
#include "attn/cpu/draws.hpp"
#include "attn/cpu/sweep.hpp"

namespace attn::detail::cpu {
inline namespace ATTN_DETAIL_BUILD {

/// The call whose sweep gives scaled products, to which the worker applies the modifiers and their slopes.
template <class C>
auto without_modifiers(const C& call) {
  return call.with(call.mask, Modifiers<NoModifier, NoModifier>{});
}

/// Where a call's tasks read and add.
template <class T>
struct BackwardSums {
  const GradientJob<T, Host>& job;
  View<const float> deltas;
  View<float> keys;  ///< as yet rotated
  View<float> values;
  BiasSums bias;
};

/// One thread's part in `backward`: a block of queries passes over the keys once. It owns its queries'
/// gradients, and adds to each tile's in its turn.
template <class C>
class BackwardWorker {
  using T = typename C::Value;
  using Modifiers = decltype(C::modifiers);
  using Plain = decltype(without_modifiers(std::declval<C>()));
  static constexpr int kRows = Wide::kRows;
  static constexpr int kCells = kRows * Wide::kTileKeys;
  static constexpr bool kHasBias = kAdders<Learned::Bias, Modifiers> != 0;
  static constexpr bool kHasT5 = kAdders<Learned::T5, Modifiers> != 0;

 public:
  [[gnu::noinline]] BackwardWorker(const C& call, const Plain& plain, const Blocking<Wide>& blocking,
                                   const float* rotated, Arena& arena)
      : call_(call),
        sweep_(plain, blocking, rotated, arena),
        products_(call.problem, blocking.panels, arena),
        bias_(kHasBias ? blocking.panels : 0, arena),
        distances_(distance_share(call, arena)),
        by_product_(Modifiers::kNone ? nullptr : arena.take<float>(kCells)),
        by_bias_(arena.take<float>(kHasBias ? kCells : 0)),
        by_t5_(arena.take<float>(kHasT5 ? kCells : 0)),
        dropout_(arena.take<float>(kDrops<C> ? kCells : 0)),
        peaks_(arena.take<float>(blocking.panels * kRows)),
        totals_(arena.take<float>(blocking.panels * kRows)) {}

  void run(Head head, std::int64_t block, const BackwardSums<T>& sums, Turn& turn) {
    sweep_.select(head, block);
    const Range keys{0, call_.source.count(head) - 1};
    if (load_rows(sums)) weigh_coarse_rows(keys, sums);
    if constexpr (kHasBias) bias_.clear();
    if constexpr (kHasT5) distances_.clear();

    Range held{0, -1};  // the tile whose sums wait here
    sweep_.run(keys, [&](const Logits& logits) {
      auto& tile = sweep_.tile();
      if (tile.indices().max != held.max) {
        hand_over(head, std::exchange(held, tile.indices()), sums, turn);
        products_.take_keys(tile.keys().floats, tile.count());
        look_at_sums(head, held, sums);
      }
      add_panel(logits, sums);
    });
    hand_over(head, held, sums, turn);
    write_queries(sums.job.grad_q);

    turn.wait_for_end();
    if constexpr (kHasBias) {
      if (sums.bias.given() && sums.bias.by_rows()) bias_.add_rows(sums.bias, sweep_);
    }
    if constexpr (kHasT5) {
      if (sums.job.grad_by_distance.given()) distances_.add_to(sums.job.grad_by_distance, head);
    }
  }

 private:
  static auto distance_share([[maybe_unused]] const C& call, [[maybe_unused]] Arena& arena) {
    if constexpr (kHasT5) {
      return DistanceShare(adder_of<Learned::T5>(call.modifiers), call.group(), arena);
    } else {
      return nullptr;
    }
  }

  static bool is_coarse(float lse) { return std::isfinite(lse) && std::fabs(lse) >= kCoarseLse; }

  /// Returns whether some row's `lse` is coarse.
  bool load_rows(const BackwardSums<T>& sums) {
    const auto dim = static_cast<int>(call_.problem.dim);
    const auto& grad_out = sums.job.grad_out;
    bool has_coarse = false;
    products_.clear(sweep_.panels());
    sweep_.for_each_row([&](int row, Site site) {
      const float lse = *sums.job.lse.at(site.batch, site.head, site.q_index);
      if (lse == -kInfinity<float>) return;
      has_coarse = has_coarse || is_coarse(lse);
      products_.set(row, {.shift = lse, .delta = *sums.deltas.at(site.batch, site.head, site.q_index)});
      sweep_.copy_query(site, products_.query(row));
      copy_finite(products_.query(row), dim, products_.query(row));
      widen(grad_out.at(site.batch, site.head, site.q_index), grad_out.stride(3),
            static_cast<int>(call_.problem.value_dim), products_.grad_out(row));
    });
    products_.pack(sweep_.panels());
    return has_coarse;
  }

  [[gnu::cold]] void weigh_coarse_rows(Range keys, const BackwardSums<T>& sums) {
    std::fill_n(peaks_, sweep_.panels() * kRows, kLowest<float>);
    std::fill_n(totals_, sweep_.panels() * kRows, 0.0F);
    sweep_.run(keys, [&](const Logits& logits) {
      float shrink[kRows];
      modify(logits);
      Wide::weigh(logits.values, logits.strips, logits.count,
                  {peaks_ + logits.panel * kRows, totals_ + logits.panel * kRows, nullptr}, shrink);
    });
    sweep_.for_each_row([&](int row, Site site) {
      if (!is_coarse(*sums.job.lse.at(site.batch, site.head, site.q_index))) return;
      const double total = totals_[row];
      const double kept = call_.sinks.join(site.head, peaks_[row] + std::log(total)).kept;
      products_.set(row, {peaks_[row], static_cast<float>(kept / total),
                          *sums.deltas.at(site.batch, site.head, site.q_index)});
    });
  }

  /// Returns the slopes by the product, or null for ones.
  const float* modify(const Logits& logits) {
    const float* slopes = by_product_;
    if constexpr (kModifiesTiles<Modifiers>) {
      slopes = modify_tile_with_slopes(call_.modifiers, sweep_.sites(logits.panel), sweep_.tile(),
                                       logits.count, logits.values, by_product_, by_bias_, by_t5_);
    } else if constexpr (!Modifiers::kNone) {
      apply_slopes(call_.modifiers, sweep_.sites(logits.panel), sweep_.tile().sites(), logits.count,
                   logits.values, by_product_, by_bias_, by_t5_);
    }
    if (!Modifiers::kNone && logits.visible != nullptr)
      Wide::hide(logits.values, logits.visible, logits.strips, logits.count);
    return slopes;
  }

  /// By value and flattened, as `Sweep::apply_modifiers` is.
  [[gnu::noinline, gnu::flatten]] static void apply_slopes(
      const Modifiers modifiers, const PanelSites<Wide>& panel, const TileSites& tile, int count,
      float* __restrict logits, float* __restrict by_product, float* __restrict by_bias,
      float* __restrict by_t5) {
    Wide::for_each_site(panel, tile, count, [&](std::int64_t at, Site site) {
      const Slopes<float> slopes = slopes_of(modifiers, logits[at], site);
      logits[at] = slopes.logit;
      by_product[at] = slopes.by_product;
      if constexpr (kHasBias) by_bias[at] = slopes.by_bias;
      if constexpr (kHasT5) by_t5[at] = slopes.by_t5;
    });
  }

  /// Dropout's factors, or null.
  const float* draw([[maybe_unused]] const Logits& logits) {
    if constexpr (kDrops<C>) {
      if (call_.dropout.drops()) {
        for_each_draw(call_.dropout, sweep_.sites(logits.panel), sweep_.tile().sites(), logits.count,
                      [to = dropout_](std::int64_t at, float factor) { to[at] = factor; });
        return dropout_;
      }
    }
    return nullptr;
  }

  void add_panel(const Logits& logits, [[maybe_unused]] const BackwardSums<T>& sums) {
    auto& tile = sweep_.tile();
    const float* const slopes = modify(logits);
    [[maybe_unused]] const float* const gradients =
        products_.weigh(logits, tile.values(/*along_rows=*/true).floats, draw(logits), tile.ahead());
    if constexpr (kHasBias) {
      if (sums.bias.given()) bias_.gather(sums.bias, logits, gradients, by_bias_);
    }
    if constexpr (kHasT5) {
      if (sums.job.grad_by_distance.given())
        distances_.gather(sweep_.sites(logits.panel), tile.sites(), tile.positions(), logits.count, gradients,
                          by_t5_);
    }
    products_.add(logits, slopes, sums_ahead_);
  }

  /// The tile's sums are fetched during its products, so that the turn is short.
  void look_at_sums(Head head, Range tile, const BackwardSums<T>& sums) {
    const Problem& p = call_.problem;
    for (std::int32_t key = tile.min; key <= tile.max; ++key) {
      sum_rows_[key - tile.min] = {sums.keys.at(head.batch, head.kv_head, key),
                                   sums.values.at(head.batch, head.kv_head, key)};
    }
    sums_ahead_.aim(sum_rows_, tile.max - tile.min + 1,
                    sweep_.panels() * static_cast<int>(ceil_div(p.dim, Wide::kBlockHeight)),
                    static_cast<int>(p.dim * 4), static_cast<int>(p.value_dim * 4));
  }

  void hand_over(Head head, Range tile, const BackwardSums<T>& sums, Turn& turn) {
    if (tile.max < tile.min) return;
    turn.take(std::int64_t{tile.max} + 1, [&] {
      for (std::int32_t key = tile.min; key <= tile.max; ++key) {
        products_.hand_over(key - tile.min, sums.keys.at(head.batch, head.kv_head, key), sums.keys.stride(3),
                            sums.values.at(head.batch, head.kv_head, key), sums.values.stride(3));
      }
      if constexpr (kHasBias) {
        if (sums.bias.given() && !sums.bias.by_rows()) bias_.add_tile(sums.bias, sweep_, tile.min);
      }
    });
  }

  void write_queries(View<T> grad_q) {
    const auto dim = static_cast<int>(call_.problem.dim);
    const Floats scale = splat(static_cast<float>(call_.scale));
    for (int strip = 0; strip < sweep_.strips(); ++strip) products_.unpack(strip);
    sweep_.for_each_row([&](int row, Site site) {
      float* const gradient = products_.query(row);
      for (int c = 0; c < dim; c += kLanes) store(gradient + c, load(gradient + c) * scale);
      if constexpr (!std::same_as<decltype(call_.rotation), NoRotation>) {
        rotate_row(Transposed<decltype(C::rotation)>{call_.rotation}, call_.rotary_query(site), gradient);
      }
      narrow(gradient, dim, grad_q.at(site.batch, site.head, site.q_index), grad_q.stride(3));
    });
  }

  const C& call_;
  Sweep<Wide, Plain> sweep_;
  BlockProducts<> products_;
  BiasShare<> bias_;
  decltype(distance_share(std::declval<C>(), std::declval<Arena&>())) distances_;
  float* by_product_;
  float* by_bias_;
  float* by_t5_;
  float* dropout_;
  float* peaks_;
  float* totals_;
  Lookahead::Row sum_rows_[Wide::kTileKeys];
  Stretches sums_ahead_;
};

}  // namespace ATTN_DETAIL_BUILD
}  // namespace attn::detail::cpu
