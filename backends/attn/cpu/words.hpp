#pragma once

#include <bit>
#include <cstdint>

#include "attn/core/macros.hpp"
#include "attn/cpu/build.hpp"
#include "attn/cpu/simd.hpp"

// x86's instructions on 16-bit integers, two to a lane, at either width. Each keeps to groups of four lanes.
#if defined(ATTN_DETAIL_AVX2) || (defined(ATTN_DETAIL_AVX512) && defined(__AVX512BW__))
#define ATTN_DETAIL_WORDS

namespace attn::detail::cpu {
inline namespace ATTN_DETAIL_BUILD {

#if defined(ATTN_DETAIL_AVX512)
using Words = __m512i;
#define ATTN_DETAIL_ON_WORDS(name) _mm512_##name
#else
using Words = __m256i;
#define ATTN_DETAIL_ON_WORDS(name) _mm256_##name
#endif

ATTN_DETAIL_INLINE Words words_of(Ints x) { return std::bit_cast<Words>(x); }

ATTN_DETAIL_INLINE Ints round_to_ints(Floats x) {
#if defined(ATTN_DETAIL_AVX512)
  return std::bit_cast<Ints>(_mm512_maskz_cvtps_epi32(kAllLanes, x));
#else
  return std::bit_cast<Ints>(_mm256_cvtps_epi32(x));
#endif
}

/// In each group, `a`'s four numbers as words and then `b`'s.
ATTN_DETAIL_INLINE Words pack_words(Ints a, Ints b) {
  return ATTN_DETAIL_ON_WORDS(packs_epi32)(words_of(a), words_of(b));
}

/// Adds, in each lane, the products of the first words and of the second words.
ATTN_DETAIL_INLINE Ints dot_words(Words a, Words b, Ints sum) {
#if defined(ATTN_DETAIL_AVX512) && defined(__AVX512VNNI__)
  return std::bit_cast<Ints>(_mm512_dpwssd_epi32(words_of(sum), a, b));
#else
  return sum + std::bit_cast<Ints>(ATTN_DETAIL_ON_WORDS(madd_epi16)(a, b));
#endif
}

/// Two vectors whose every lane has one channel's codes from both rows.
template <int CodeBits>
ATTN_DETAIL_INLINE void interleave_codes(const std::uint8_t* a, const std::uint8_t* b, Words* codes) {
#if defined(ATTN_DETAIL_AVX512)
  using Bytes = __m256i;
#else
  using Bytes = __m128i;
#endif
  if constexpr (CodeBits == 8) {
    const Words first = ATTN_DETAIL_ON_WORDS(cvtepu8_epi16)(load_as<Bytes>(a));
    const Words second = ATTN_DETAIL_ON_WORDS(cvtepu8_epi16)(load_as<Bytes>(b));
    codes[0] = ATTN_DETAIL_ON_WORDS(unpacklo_epi16)(first, second);
    codes[1] = ATTN_DETAIL_ON_WORDS(unpackhi_epi16)(first, second);
  } else {
#if defined(ATTN_DETAIL_AVX512)
    const auto twice = [](const std::uint8_t* row) {
      return std::bit_cast<Ints>(
          _mm512_maskz_cvtepu16_epi32(kAllLanes, _mm256_broadcastsi128_si256(load_as<__m128i>(row))));
    };
    const Ints both = twice(a) | twice(b) << 16;
    const Ints shifts{0, 0, 0, 0, 0, 0, 0, 0, 4, 4, 4, 4, 4, 4, 4, 4};
#else
    const auto both = std::bit_cast<Ints>(_mm256_unpacklo_epi16(
        _mm256_set1_epi64x(load_as<std::int64_t>(a)), _mm256_set1_epi64x(load_as<std::int64_t>(b))));
    const Ints shifts{0, 0, 0, 0, 4, 4, 4, 4};
#endif
    codes[0] = words_of((both >> shifts) & 0xF000F);
    codes[1] = words_of((both >> (shifts + 8)) & 0xF000F);
  }
}

/// Where `interleave_codes` puts channel `First + lane`, in its two vectors laid end to end.
template <int CodeBits, int First>
constexpr int lane_of_channel(int lane) {
  const int channel = First + lane;
  if (CodeBits == 4) return channel % 4 * (kLanes / 2) + channel / 4;
  return channel % 4 + channel / 8 * 4 + channel / 4 % 2 * kLanes;
}

/// The two floats at `offset` in rows 0 and 1, then 4 and 5, and so on for each group of lanes.
template <class Row>
ATTN_DETAIL_INLINE Floats load_float_pairs(const Row& row, std::int64_t offset) {
  const auto everywhere = [&](int i) { return _mm256_set1_epi64x(load_as<std::int64_t>(row(i) + offset)); };
  const auto four = [&](int i) {
    return _mm256_blend_epi32(_mm256_blend_epi32(everywhere(i), everywhere(i + 1), 0xCC),
                              _mm256_blend_epi32(everywhere(i + 4), everywhere(i + 5), 0xCC), 0xF0);
  };
#if defined(ATTN_DETAIL_AVX512)
  return std::bit_cast<Floats>(_mm512_maskz_inserti64x4(0xFF, _mm512_castsi256_si512(four(0)), four(8), 1));
#else
  return std::bit_cast<Floats>(four(0));
#endif
}

#undef ATTN_DETAIL_ON_WORDS

}  // namespace ATTN_DETAIL_BUILD
}  // namespace attn::detail::cpu

#endif
