#pragma once

#include <bit>
#include <cstdint>

#include "attn/core/macros.hpp"
#include "attn/cpu/build.hpp"
#include "attn/cpu/simd.hpp"

// A pair is two bf16 numbers in one 32-bit lane, the first in the low half, as they lie in memory.

namespace attn::detail::cpu {
inline namespace ATTN_DETAIL_BUILD {

/// Adds, in each lane, the products of `a`'s and `b`'s first halves and of their second halves. The products
/// are exact, but subnormal inputs and sums count as zero, and Arm rounds the sums to odd.
ATTN_DETAIL_INLINE Floats dot_pairs(std::uint32_t a, Bits b, Floats sum) {
#if defined(ATTN_DETAIL_BF16_DOT_MODEL)
  return ATTN_DETAIL_BF16_DOT_MODEL(a + Bits{}, b, sum);
#elif defined(ATTN_DETAIL_AVX512)
  return _mm512_dpbf16_ps(sum, reinterpret_cast<__m512bh>(a + Bits{}), reinterpret_cast<__m512bh>(b));
#else
  return vbfdotq_lane_f32(sum, vreinterpretq_bf16_u32(b), vreinterpret_bf16_u32(uint32x2_t{a, 0}), 0);
#endif
}

using UnalignedBits [[gnu::vector_size(4 * kLanes), gnu::aligned(4)]] = std::uint32_t;
using PairHalves [[gnu::vector_size(4 * kLanes)]] = std::uint16_t;

inline constexpr std::uint32_t kHighHalf = 0xFFFF0000;

/// Pairs the high halves of two vectors of floats.
ATTN_DETAIL_INLINE Bits pair_up(Bits first, Bits second) { return (first >> 16U) | (second & kHighHalf); }

ATTN_DETAIL_INLINE Bits bits_of(Floats x) { return std::bit_cast<Bits>(x); }

ATTN_DETAIL_INLINE void store(std::uint32_t* to, Bits pairs) {
  *reinterpret_cast<UnalignedBits*>(to) = pairs;
}

ATTN_DETAIL_INLINE bool any_lane(Bits x) {
  std::uint32_t any = 0;
  for (int lane = 0; lane < kLanes; ++lane) any |= x[lane];
  return any != 0;
}

/// True if a float's high half says all. A quiet NaN counts, so that a hidden one cannot change the path.
constexpr bool fits_bf16(std::uint32_t bits) {
  constexpr std::uint32_t kQuietNan = 0x7FC00000;
  return (bits & ~kHighHalf) == 0 || (bits & kQuietNan) == kQuietNan;
}

}  // namespace ATTN_DETAIL_BUILD
}  // namespace attn::detail::cpu
