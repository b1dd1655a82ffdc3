#pragma once

#include <cstdint>

#include "attn/core/macros.hpp"
#include "attn/cpu/build.hpp"
#include "attn/cpu/simd.hpp"

namespace attn::detail::cpu {
inline namespace ATTN_DETAIL_BUILD {

/// Rows of w in a block. Four sums share the shuffles that add up their lanes, and are stored together.
inline constexpr int kBlockOutputs = 4;
using BlockSums [[gnu::vector_size(4 * kBlockOutputs)]] = float;
using UnalignedSums [[gnu::vector_size(4 * kBlockOutputs), gnu::aligned(4)]] = float;

/// The most rows of x in one. Their sums, a vector of each and one of w fill 16 registers of 16, or 31 of 32.
inline constexpr int kBlockRows = kIsa.registers == 32 ? 6 : 3;

/// The matrix product's register block: adds to `sums` the dot products of `Height` rows of x with a few rows
/// of w, whose vectors lie `Step` apart. Lanes run along the depth, so nothing is transposed, and a sum has
/// the same bits in a block of any height. With each vector it prefetches `LaterStep` more floats of `later`.
template <int Step, int LaterStep = 0, int Height, class W>
ATTN_DETAIL_INLINE void add_dots(const float* const (&x)[Height], const W* const (&w)[kBlockOutputs],
                                 std::int64_t vectors, BlockSums (&sums)[Height],
                                 [[maybe_unused]] const float* later = nullptr) {
  Floats partial[Height][kBlockOutputs] = {};
  for (std::int64_t v = 0; v < vectors; ++v) {
    if constexpr (LaterStep > 0) __builtin_prefetch(later + v * LaterStep);
    Floats inputs[Height];
    ATTN_DETAIL_UNROLL
    for (int row = 0; row < Height; ++row) inputs[row] = in_register(load(x[row] + v * kLanes));
    ATTN_DETAIL_UNROLL
    for (int i = 0; i < kBlockOutputs; ++i) {
      const Floats weights = in_register(load(w[i] + v * Step));
      ATTN_DETAIL_UNROLL
      for (int row = 0; row < Height; ++row) partial[row][i] = fma(inputs[row], weights, partial[row][i]);
    }
  }
  ATTN_DETAIL_UNROLL
  for (int row = 0; row < Height; ++row) {
    const Floats all = reduce_four<add>(partial[row][0], partial[row][1], partial[row][2], partial[row][3]);
    sums[row] += load_as<BlockSums>(&all);
  }
}

/// The first `count` sums of a block, or all if it is more.
ATTN_DETAIL_INLINE BlockSums load_sums(const float* from, std::int64_t count) {
  if (count >= kBlockOutputs) [[likely]]
    return load_as<BlockSums>(from);
  return BlockSums{from[0], count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, 0};
}

ATTN_DETAIL_INLINE void store_sums(float* to, std::int64_t count, BlockSums sums) {
  if (count >= kBlockOutputs) [[likely]] {
    *reinterpret_cast<UnalignedSums*>(to) = sums;
    return;
  }
  to[0] = sums[0];
  if (count > 1) to[1] = sums[1];
  if (count > 2) to[2] = sums[2];
}

/// Stores or adds sums from column `first` on. A row may repeat, so all are read before any is written.
template <int Height>
ATTN_DETAIL_INLINE void write_sums(BlockSums (&sums)[Height], float* const (&rows)[Height],
                                   std::int64_t first, std::int64_t count, bool adds) {
  if (adds) {
    ATTN_DETAIL_UNROLL
    for (int row = 0; row < Height; ++row) sums[row] += load_sums(rows[row] + first, count);
  }
  ATTN_DETAIL_UNROLL
  for (int row = 0; row < Height; ++row) store_sums(rows[row] + first, count, sums[row]);
}

}  // namespace ATTN_DETAIL_BUILD
}  // namespace attn::detail::cpu
