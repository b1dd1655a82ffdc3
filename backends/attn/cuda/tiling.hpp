#pragma once

#include <concepts>
#include <cstdint>

#include "attn/core/error.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/site.hpp"
#include "attn/cuda/launch.hpp"

namespace attn::detail::gpu {

/// MLA's latent with its rotary part.
inline constexpr int kMaxDim = 576;

/// How a block divides its work. Each warp takes `RowTiles` tiles of 16 query rows against all `Keys` keys of
/// a step. `ValueWarps` warps repeat the same logits and share out the channels of V, which needs no exchange
/// between them. Heads are padded to `Dim` with zeros.
template <class T, int Dim, int Keys, int RowTiles, int RowWarps, int ValueWarps, int ResidentBlocks>
struct Tiling {
  using Value = T;
  static constexpr int kDim = Dim;
  static constexpr int kKeys = Keys;
  static constexpr int kRowTiles = RowTiles;
  static constexpr int kRows = 16 * RowTiles * RowWarps;
  static constexpr int kThreads = kWarp * RowWarps * ValueWarps;
  static constexpr int kWarpChannels = Dim / ValueWarps;
  static constexpr int kResidentBlocks = ResidentBlocks;

  /// Whether to branch around the padding. Below this size, a loop without branches gains more.
  static constexpr bool kSkipsPadding = Dim > 128;

  /// False for the largest prefill tiles, whose sums alone take half of a thread's registers.
  static constexpr bool kHasSpareRegisters = RowTiles * kWarpChannels < 256;

  ATTN_DETAIL_DEVICE static int first_row() {
    return RowWarps == 1 ? 0 : warp() / ValueWarps * 16 * RowTiles;
  }
  ATTN_DETAIL_DEVICE static int first_channel() {
    return ValueWarps == 1 ? 0 : warp() % ValueWarps * kWarpChannels;
  }
};

/// Uses half of a tile's 16 rows, where shared memory holds no more. For fp32 alone.
template <class Tiles>
struct HalfTiling : Tiles {
  static_assert(Tiles::kRows == 16);
  static constexpr int kRows = 8;
};

/// A warp's share of a matrix, laid out as `mma` returns it: in `at[m][n]`, a lane holds rows 16m + lane / 4
/// and 8 below it, each at columns 8n + 2 (lane % 4) and the next.
template <class Number, int RowTiles, int Columns>
struct Fragment {
  static constexpr int kColumnTiles = Columns / 8;

  Number at[RowTiles][kColumnTiles][4];

  ATTN_DETAIL_DEVICE static int row(int m, int half) { return 16 * m + 8 * half + lane() / 4; }
  ATTN_DETAIL_DEVICE static int column(int n) { return 8 * n + 2 * (lane() % 4); }
};

/// The `i`th of this lane's elements in its `row`th row of a fragment.
template <class Matrix>
ATTN_DETAIL_DEVICE auto& element(Matrix& matrix, int row, int i) {
  return matrix.at[row / 2][i / 2][row % 2 * 2 + i % 2];
}

template <class Tiles>
using Logits = Fragment<float, Tiles::kRowTiles, Tiles::kKeys>;

inline std::int64_t checked_head_size(const Problem& p) {
  if (p.dim > kMaxDim || p.value_dim > kMaxDim) {
    fail<ShapeError>("Cuda: q has dim ", p.dim, " and v has dim ", p.value_dim, "; expected at most ",
                     kMaxDim);
  }
  return larger(p.dim, p.value_dim);
}

/// Hands `use` the tiling of `attend` for a problem.
template <class T, bool HasModifiers, class Use>
auto with_attend_tiling(const Problem& p, const Use& use) {
  const std::int64_t size = checked_head_size(p);
  if constexpr (std::same_as<T, float>) {
    // A warp can hold about 64 channels of sums in double.
    if (size <= 64) return use(Tiling<T, 64, 32, 1, 4, 1, 2>{});
    if (size <= 128) return use(Tiling<T, 128, 32, 1, 2, 2, 2>{});
    if (size <= 256) return use(Tiling<T, 256, 16, 1, 1, 4, 2>{});
    return use(Tiling<T, kMaxDim, 8, 1, 1, 8, 1>{});
  } else if (p.heads / p.kv_heads * p.queries > 32 && size <= 256) {
    // Prefill. With 32 rows a warp, each fragment of K and V feeds four products; with 16, shared memory
    // would be the limit. At size 128 that leaves too few registers for modifiers on 64 keys.
    if (size <= 32) return use(Tiling<T, 32, 64, 2, 4, 1, 2>{});
    if (size <= 64) return use(Tiling<T, 64, 64, 2, 4, 1, 2>{});
    if (size <= 128) return use(Tiling < T, 128, HasModifiers ? 32 : 64, 2, 4, 1, 2 > {});
    return use(Tiling<T, 256, 32, 1, 4, 1, 2>{});
  } else {
    // Decode waits on memory. Small blocks, several to a multiprocessor, keep enough loads in flight.
    if (size <= 64) return use(Tiling<T, 64, 64, 1, 1, 4, 4>{});
    if (size <= 128) return use(Tiling<T, 128, 64, 1, 1, 4, 4>{});
    if (size <= 256) return use(Tiling<T, 256, 32, 1, 1, 4, 3>{});
    return use(Tiling<T, kMaxDim, 32, 1, 1, 4, 2>{});
  }
}

/// The same for `key_mass`, which reads no values.
template <class T, class Use>
auto with_mass_tiling(Problem p, const Use& use) {
  constexpr int kLargeTiles = std::same_as<T, float> ? 1 : 2;  // as many as shared memory holds
  p.value_dim = 0;
  if (checked_head_size(p) <= 128) return use(Tiling<T, 128, 64, 1, 4, 1, 2>{});
  return use(Tiling<T, kMaxDim, 16 * kLargeTiles, 1, kLargeTiles, 1, 1>{});
}

/// The same for `backward`. A block holds two tiles of `kRows` tokens, and takes two of `kKeys` past them.
/// The keys' kernel has two sums, so a warp takes half as many rows as in `attend`.
template <class T, class Use>
auto with_gradient_tiling(const Problem& p, const Use& use) {
  const std::int64_t size = checked_head_size(p);
  if constexpr (std::same_as<T, float>) {
    if (size <= 64) return use(Tiling<T, 64, 16, 1, 4, 1, 2>{});
    if (size <= 128) return use(Tiling<T, 128, 16, 1, 2, 2, 2>{});
    if (size <= 256) return use(Tiling<T, 256, 16, 1, 1, 4, 2>{});
    return use(HalfTiling<Tiling<T, kMaxDim, 8, 1, 1, 8, 1>>{});
  } else {
    if (size <= 64) return use(Tiling<T, 64, 32, 2, 4, 1, 2>{});
    if (size <= 128) return use(Tiling<T, 128, 32, 1, 4, 1, 2>{});
    if (size <= 256) return use(Tiling<T, 256, 32, 1, 2, 2, 2>{});
    return use(Tiling<T, kMaxDim, 16, 1, 1, 4, 2>{});
  }
}

}  // namespace attn::detail::gpu
