#pragma once

#include <concepts>
#include <cstdint>

#include "attn/core/element.hpp"
#include "attn/core/macros.hpp"
#include "attn/cuda/simt.hpp"
#include "attn/cuda/tiling.hpp"

namespace attn::detail::gpu {

/// A warp's two products for bf16 and fp16.
template <class Tiles>
struct TensorCores {
  using T = typename Tiles::Value;
  using Sum = float;
  using Sums = Fragment<Sum, Tiles::kRowTiles, Tiles::kWarpChannels>;

  /// Weights are at most 2 to this power in place of 1. fp16 would otherwise lose those below 2^-24, of which
  /// a long row can have enough to matter.
  static constexpr int kWeightExponent = std::same_as<T, f16> ? 14 : 0;

  /// logits += Q K^T.
  template <class Q, class K>
  ATTN_DETAIL_DEVICE static void multiply_keys(Logits<Tiles>& logits, int dim) {
    const int query_row = Q::offset(Tiles::first_row() + lane() % 16, lane() / 16);
    const int key_row = K::offset(lane() / 16 * 8 + lane() % 8, lane() / 8 % 2);
    // Unrolled whole at size 128, this would have ptxas load so far ahead that it spills.
    ATTN_DETAIL_GPU_ROLL
    for (int first = 0; first < dim; first += K::kRunChannels) {
      multiply_run<Q, K>(logits, query_row, key_row, 2 * first);
    }
  }

  /// Weights rounded to `T`. They never leave the registers: two tiles of a result are one of an operand.
  struct Weights {
    std::uint32_t at[Tiles::kKeys / 16][Tiles::kRowTiles][4];
  };

  ATTN_DETAIL_DEVICE static Weights weights(const Logits<Tiles>& wide) {
    Weights rounded;
    ATTN_DETAIL_GPU_UNROLL
    for (int n = 0; n < Tiles::kKeys / 8; ++n) {
      ATTN_DETAIL_GPU_UNROLL
      for (int row = 0; row < 2 * Tiles::kRowTiles; ++row) {
        const float(&tile)[4] = wide.at[row / 2][n];
        rounded.at[n / 2][row / 2][n % 2 * 2 + row % 2] =
            simt::pack<T>(tile[row % 2 * 2], tile[row % 2 * 2 + 1]);
      }
    }
    return rounded;
  }

  /// sums += weights V.
  template <class V>
  ATTN_DETAIL_DEVICE static void multiply_values(Sums& sums, const Weights& weights, int /*dim*/,
                                                 int value_dim) {
    const int value_row = V::offset(lane() % 16, lane() / 16);
    ATTN_DETAIL_GPU_UNROLL
    for (int n = 0; n < Tiles::kKeys / 8; n += 2) {
      ATTN_DETAIL_GPU_UNROLL
      for (int c = 0; c < Sums::kColumnTiles; c += 2) {
        const int chunk = Tiles::first_channel() / 8 + c;
        if (Tiles::kSkipsPadding && c % 8 == 0 && 8 * chunk >= value_dim) break;
        std::uint32_t values[4];
        simt::load_matrices<true>(values, V::moved(value_row, 8 * n, chunk));
        multiply_16_columns(sums, c, weights.at[n / 2], values);
      }
    }
  }

 private:
  template <class Q, class K>
  ATTN_DETAIL_DEVICE static void multiply_run(Logits<Tiles>& logits, int query_row, int key_row, int bytes) {
    ATTN_DETAIL_GPU_UNROLL
    for (int chunk = 0; chunk < K::kRunChannels / 8; chunk += 2) {
      std::uint32_t queries[Tiles::kRowTiles][4];
      ATTN_DETAIL_GPU_UNROLL
      for (int m = 0; m < Tiles::kRowTiles; ++m)
        simt::load_matrices<false>(queries[m], Q::moved(query_row, 16 * m, chunk) + bytes);
      ATTN_DETAIL_GPU_UNROLL
      for (int n = 0; n < Tiles::kKeys / 8; n += 2) {
        std::uint32_t keys[4];
        simt::load_matrices<false>(keys, K::moved(key_row, 8 * n, chunk) + bytes);
        multiply_16_columns(logits, n, queries, keys);
      }
    }
  }

  template <class Result>
  ATTN_DETAIL_DEVICE static void multiply_16_columns(Result& result, int tile,
                                                     const std::uint32_t (&left)[Tiles::kRowTiles][4],
                                                     const std::uint32_t (&right)[4]) {
    ATTN_DETAIL_GPU_UNROLL
    for (int m = 0; m < Tiles::kRowTiles; ++m) {
      simt::mma<T>(result.at[m][tile], left[m], right[0], right[1]);
      simt::mma<T>(result.at[m][tile + 1], left[m], right[2], right[3]);
    }
  }
};

}  // namespace attn::detail::gpu
