#pragma once

#include <cstdint>

#include "attn/core/macros.hpp"
#include "attn/cpu/build.hpp"
#include "attn/cpu/simd.hpp"

namespace attn::detail::cpu {
inline namespace ATTN_DETAIL_BUILD {

/// Of two vectors laid end to end, the lanes whose bit `Distance` is `Bit`, taking turns in runs that long.
template <int Distance, int Bit>
constexpr int paired_lane(int lane) {
  return ((lane & Distance) != 0 ? kLanes : 0) + (lane & ~Distance) + Bit * Distance;
}

/// Transposes a square of `kLanes` vectors, by swapping the off-diagonal blocks of each size.
template <int Distance = kLanes / 2>
ATTN_DETAIL_INLINE void transpose_square(Floats* square) {
  ATTN_DETAIL_UNROLL
  for (int pair = 0; pair < kLanes / 2; ++pair) {
    const int upper = pair / Distance * 2 * Distance + pair % Distance;
    const Floats first = square[upper];
    square[upper] = shuffle<paired_lane<Distance, 0>>(first, square[upper + Distance]);
    square[upper + Distance] = shuffle<paired_lane<Distance, 1>>(first, square[upper + Distance]);
  }
  if constexpr (Distance > 1) transpose_square<Distance / 2>(square);
}

/// Writes lane j of vector i of `from` to lane i of vector j of `to`. The steps are from one vector to the
/// next.
[[gnu::noinline]] inline void transpose(const float* from, std::int64_t from_step, float* to,
                                        std::int64_t to_step) {
  Floats square[kLanes];
  ATTN_DETAIL_UNROLL
  for (int i = 0; i < kLanes; ++i) square[i] = load(from + i * from_step);
  transpose_square(square);
  ATTN_DETAIL_UNROLL
  for (int i = 0; i < kLanes; ++i) store(to + i * to_step, square[i]);
}

}  // namespace ATTN_DETAIL_BUILD
}  // namespace attn::detail::cpu
