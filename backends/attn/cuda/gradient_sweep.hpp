#pragma once

#include <concepts>
#include <cstdint>

#include "attn/core/macros.hpp"
#include "attn/core/math.hpp"
#include "attn/cuda/float_cores.hpp"
#include "attn/cuda/gradient_inputs.hpp"
#include "attn/cuda/gradient_sites.hpp"
#include "attn/cuda/plan.hpp"
#include "attn/cuda/shared_tile.hpp"
#include "attn/cuda/simt.hpp"
#include "attn/cuda/walk.hpp"

namespace attn::detail::gpu {

/// The loop of every kernel of `backward`. A block holds some queries and takes their keys past them, or the
/// reverse, and forms Q K^T and grad_out V^T, or their transposes. Each side has two tiles: Q or K, and its
/// partner, grad_out or V.
template <class Tiles, class C, Held Side>
struct GradientSweep {
  using Rows = SharedTile<Tiles, Tiles::kRows, 0>;
  using RowPartners = SharedTile<Tiles, Tiles::kRows, Rows::kEnd>;
  using Columns = SharedTile<Tiles, Tiles::kKeys, RowPartners::kEnd>;
  using ColumnPartners = SharedTile<Tiles, Tiles::kKeys, Columns::kEnd>;
  using BlockSites = GradientSites<Tiles, C, Side, ColumnPartners::kEnd>;

  // Whatever follows from these would otherwise be computed ahead of the loop, and take registers in it.
  using OwnHead = Parked<Packet<Head, 1>, BlockSites::kEnd + 16>;
  using OwnRows = Parked<Run, BlockSites::kEnd>;

  static constexpr int kEnd = OwnHead::kEnd;
  static constexpr bool kHoldsKeys = Side == Held::Keys;

  /// Starts loading the rows, of which there must be one.
  ATTN_DETAIL_DEVICE static void hold(const GradientInputs<C>& inputs, Head head, Run rows) {
    load_run<Rows>(kHoldsKeys ? inputs.k : inputs.q, head.batch, rows);
    load_run<RowPartners>(kHoldsKeys ? inputs.call.source.values : inputs.grad_out, head.batch, rows);
    if (simt::thread() == 0) {
      OwnHead::set({head});
      OwnRows::set(rows);
    }
    simt::sync_block();
  }

  /// Visits those of `tiles` that the mask does not hide. The rows' sites must have been stored.
  ///
  /// `take(meeting, logits, grads, release)` gets the two products. If it holds keys, it calls `release()`
  /// when it is done with grad_out. So the next partners load during the last product, and the columns during
  /// the first.
  template <class Passing, class Take>
  ATTN_DETAIL_DEVICE static void run(const GradientInputs<C>& inputs, const Passing& passing, Span tiles,
                                     const Take& take) {
    const Problem& p = inputs.call.problem;
    const auto classify = [&](std::int32_t first, std::int32_t last) {
      return passing.classify(inputs.call, head(), OwnRows::get(), first, last);
    };
    const auto load_partners = [&](Step step) {
      if (!step.exists()) return;
      load_run<ColumnPartners>(kHoldsKeys ? inputs.grad_out : inputs.call.source.values, head().batch,
                               passing.run(head(), step.tile));
    };

    Walk walk(tiles);
    Step step = walk.next(classify);
    load_partners(step);
    while (step.exists()) {
      const Step next = walk.next(classify);
      const Run columns = passing.run(head(), step.tile);

      simt::wait_copies<0>();
      simt::sync_block();  // the partners have come, and the last columns and their sites are used up
      load_run<Columns>(kHoldsKeys ? inputs.q : inputs.k, head().batch, columns);
      if constexpr (kHoldsKeys) {
        BlockSites::store_queries(inputs, head(), columns, false);
      } else {
        BlockSites::store_keys(inputs.call, head(), columns);
      }
      Logits<Tiles> grads{};
      Products<Tiles>::template multiply_keys<RowPartners, ColumnPartners>(grads,
                                                                           static_cast<int>(p.value_dim));

      simt::wait_copies<0>();
      simt::sync_block();  // the columns have come
      if constexpr (!kHoldsKeys) load_partners(next);
      Logits<Tiles> logits{};
      Products<Tiles>::template multiply_keys<Rows, Columns>(logits, static_cast<int>(p.dim));
      const Run rows = OwnRows::get();
      const bool full = step.full && rows.count == Tiles::kRows && columns.count == Tiles::kKeys;
      take(Meeting{head(), rows, columns, full}, logits, grads, [&] {
        simt::sync_block();
        load_partners(next);
      });
      step = next;
    }
    simt::wait_copies<0>();  // for the rows, if no tile did
  }

  /// Zeroes each NaN and infinity among the columns, and the grad_out of empty rows: a weight of 0 does not
  /// keep them out of a product. Where such a column is seen, its logits have been spoiled already.
  ATTN_DETAIL_DEVICE static void clean_columns(const Problem& p) {
    simt::sync_block();  // the logits have been formed
    Columns::rewrite(static_cast<int>(p.dim), [](int /*row*/, std::uint32_t word) { return finite(word); });
    if constexpr (kHoldsKeys) {
      ColumnPartners::rewrite(static_cast<int>(p.value_dim), [](int row, std::uint32_t word) {
        return BlockSites::query(row).shift.peak == kInfinity<float> ? 0 : word;
      });
    }
    simt::sync_block();
  }

 private:
  ATTN_DETAIL_DEVICE static Head head() { return OwnHead::get().at[0]; }

  ATTN_DETAIL_DEVICE static std::uint32_t finite(std::uint32_t word) {
    using T = typename Tiles::Value;
    constexpr std::uint32_t kHigh = std::same_as<T, f16> ? 0x7C000000U : 0x7F800000U;  // an exponent's bits
    if constexpr (std::same_as<T, float>) {
      return (word & kHigh) == kHigh ? 0 : word;
    } else {
      return ((word & kHigh) == kHigh ? 0 : word & 0xFFFF0000U) |
             ((word << 16U & kHigh) == kHigh ? 0 : word & 0xFFFFU);
    }
  }
};

/// A head's `count` keys, in tiles of `Size`.
template <int Size>
struct PassingKeys {
  std::int32_t count;

  ATTN_DETAIL_DEVICE std::int32_t tiles() const { return static_cast<std::int32_t>(ceil_div(count, Size)); }
  ATTN_DETAIL_DEVICE Run run(Head head, std::int32_t tile) const {
    return Run::cut(head.kv_head, count, tile, Size);
  }

  template <class C>
  ATTN_DETAIL_DEVICE Coverage classify(const C& call, Head head, Run queries, std::int32_t first,
                                       std::int32_t last) const {
    return coverage(call, head, queries.block(), {first * Size, run(head, last).indices().max});
  }
};

/// The queries of every head of a group.
struct PassingQueries {
  Folding folding;

  ATTN_DETAIL_DEVICE std::int32_t tiles() const { return static_cast<std::int32_t>(folding.blocks()); }
  ATTN_DETAIL_DEVICE Run run(Head head, std::int32_t tile) const {
    return Run::of(folding.block(head.kv_head, tile));
  }

  template <class C>
  ATTN_DETAIL_DEVICE Coverage classify(const C& call, Head head, Run keys, std::int32_t first,
                                       std::int32_t last) const {
    return coverage(call, head, folding.around(head.kv_head, first, last), keys.indices());
  }
};

}  // namespace attn::detail::gpu
