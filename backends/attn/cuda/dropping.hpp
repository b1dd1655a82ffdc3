#pragma once

#include <cstdint>

#include "attn/core/dropout.hpp"
#include "attn/core/macros.hpp"
#include "attn/cuda/plan.hpp"
#include "attn/cuda/simt.hpp"
#include "attn/cuda/tiling.hpp"

namespace attn::detail::gpu {

/// What the weights that dropout keeps are multiplied by. Kernels apply it to their sums, once, since it
/// could take a weight out of fp16's range.
template <class C>
ATTN_HD float dropout_gain([[maybe_unused]] const C& call) {
  if constexpr (kDrops<C>) {
    return static_cast<float>(call.dropout.gain);
  } else {
    return 1;
  }
}

/// Dropout in `attend`. Each row's generator waits in shared memory, from `Base`. For a call without dropout
/// it is nothing.
template <class Tiles, class C, class BlockSites, int Base>
struct Dropping {
  static constexpr int kEnd = Base + (kDrops<C> ? Tiles::kRows * 8 : 0);

  ATTN_DETAIL_DEVICE static void store_rows([[maybe_unused]] const C& call, [[maybe_unused]] Head head,
                                            [[maybe_unused]] QueryBlock block) {
    if constexpr (kDrops<C>) {
      if (simt::thread() >= Tiles::kRows) return;
      const int row = smaller(simt::thread(), block.rows() - 1);
      simt::store_shared(Base + simt::thread() * 8,
                         call.dropout.row(call.query_site(head.batch, block.head(row), block.token(row))));
    }
  }

  /// Zeroes the weights that are dropped. The tile's key sites must have been stored.
  ATTN_DETAIL_DEVICE static void apply([[maybe_unused]] const C& call,
                                       [[maybe_unused]] Logits<Tiles>& weights) {
    if constexpr (kDrops<C>) {
      if (!call.dropout.drops()) return;
      ATTN_DETAIL_GPU_UNROLL
      for (int row = 0; row < 2 * Tiles::kRowTiles; ++row) {
        const std::uint32_t kept = kept_in_row(call.dropout, row);
        ATTN_DETAIL_GPU_UNROLL
        for (int i = 0; i < Tiles::kKeys / 4; ++i) {
          if ((kept >> i & 1U) == 0) element(weights, row, i) = 0;
        }
      }
    }
  }

 private:
  /// One bit for each of this lane's weights. As a loop, the generator costs little code and few registers.
  ATTN_DETAIL_DEVICE static std::uint32_t kept_in_row(const Draws& draws, int row) {
    const auto state = simt::load_shared<std::uint64_t>(
        Base + (Tiles::first_row() + Logits<Tiles>::row(row / 2, row % 2)) * 8);
    std::uint32_t kept = 0;
    ATTN_DETAIL_GPU_ROLL
    for (int n = 0; n < Logits<Tiles>::kColumnTiles; ++n) {
      const auto pair = BlockSites::key_pair(n);
      kept |= ((draws.keeps(state, pair.at[0]) ? 1U : 0U) | (draws.keeps(state, pair.at[2]) ? 2U : 0U))
              << (2 * n);
    }
    return kept;
  }
};

}  // namespace attn::detail::gpu
