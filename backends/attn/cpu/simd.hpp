#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <iterator>
#include <utility>

#include "attn/core/element.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/math.hpp"
#include "attn/cpu/build.hpp"

// The kernels are written once, on the compiler's vector types. Only the few steps for which those give poor
// code name an instruction.
#if defined(ATTN_DETAIL_AVX512) || defined(ATTN_DETAIL_AVX2)
#include <immintrin.h>
#elif defined(ATTN_DETAIL_NEON)
#include <arm_neon.h>
#endif

namespace attn::detail::cpu {
inline namespace ATTN_DETAIL_BUILD {

struct Isa {
  const char* name;
  int lanes;
  int registers;
};

#if defined(ATTN_DETAIL_WIDE_LANES)
inline constexpr Isa kIsa{"portable-16", 16, 32};
#elif defined(ATTN_DETAIL_AVX512)
inline constexpr Isa kIsa{"avx512", 16, 32};
#elif defined(ATTN_DETAIL_AVX2)
inline constexpr Isa kIsa{"avx2", 8, 16};
#elif defined(ATTN_DETAIL_NEON)
inline constexpr Isa kIsa{"neon", 4, 32};
#else
inline constexpr Isa kIsa{"portable", 4, 16};
#endif

inline constexpr int kLanes = kIsa.lanes;
using Floats [[gnu::vector_size(4 * kLanes)]] = float;
using Ints [[gnu::vector_size(4 * kLanes)]] = std::int32_t;
using Bits [[gnu::vector_size(4 * kLanes)]] = std::uint32_t;

// These stand here because nvcc drops the attribute from an alias within a function.
using Unaligned [[gnu::vector_size(4 * kLanes), gnu::aligned(4)]] = float;
using Halves [[gnu::vector_size(2 * kLanes)]] = std::uint16_t;

// AVX-512 intrinsics come in their zero-masked forms, because GCC 12 warns about the plain ones.
inline constexpr std::uint16_t kAllLanes = 0xFFFF;

ATTN_DETAIL_INLINE Floats splat(float value) { return value - Floats{}; }

template <class Vector, class T>
ATTN_DETAIL_INLINE Vector load_as(const T* from) {
  Vector vector;
  std::memcpy(&vector, from, sizeof vector);
  return vector;
}

ATTN_DETAIL_INLINE void store(float* to, Floats vector) {
  // Unlike memcpy, a store of floats cannot change a pointer or a count, so those stay in registers.
  *reinterpret_cast<Unaligned*>(to) = vector;
}

ATTN_DETAIL_INLINE Floats load(const float* from) { return load_as<Floats>(from); }

ATTN_DETAIL_INLINE Floats load(const bf16* from) {
#if defined(ATTN_DETAIL_AVX512)
  const auto wide = std::bit_cast<Bits>(_mm512_maskz_cvtepu16_epi32(kAllLanes, load_as<__m256i>(from)));
  return std::bit_cast<Floats>(wide << 16U);
#elif defined(ATTN_DETAIL_AVX2)
  return std::bit_cast<Floats>(std::bit_cast<Bits>(_mm256_cvtepu16_epi32(load_as<__m128i>(from))) << 16U);
#elif defined(ATTN_DETAIL_NEON)
  return std::bit_cast<Floats>(vshll_n_u16(load_as<uint16x4_t>(from), 16));
#else
  return std::bit_cast<Floats>(__builtin_convertvector(load_as<Halves>(from), Bits) << 16U);
#endif
}

ATTN_DETAIL_INLINE Floats load(const f16* from) {
#if defined(ATTN_DETAIL_AVX512)
  return _mm512_maskz_cvtph_ps(kAllLanes, load_as<__m256i>(from));
#elif defined(ATTN_DETAIL_AVX2) && defined(__F16C__)
  return _mm256_cvtph_ps(load_as<__m128i>(from));
#elif defined(ATTN_DETAIL_NEON)
  return vcvt_f32_f16(load_as<float16x4_t>(from));
#else
  Floats wide{};
  for (int lane = 0; lane < kLanes; ++lane) wide[lane] = static_cast<float>(from[lane]);
  return wide;
#endif
}

/// A vector of bytes, each as a number from 0 to 255.
ATTN_DETAIL_INLINE Floats load_bytes(const std::uint8_t* from) {
#if defined(ATTN_DETAIL_AVX512)
  const auto wide = std::bit_cast<Ints>(_mm512_maskz_cvtepu8_epi32(kAllLanes, load_as<__m128i>(from)));
#elif defined(ATTN_DETAIL_AVX2)
  const auto wide =
      std::bit_cast<Ints>(_mm256_cvtepu8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(from))));
#elif defined(ATTN_DETAIL_NEON)
  const auto wide =
      std::bit_cast<Ints>(vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(load_as<std::uint32_t>(from))))));
#else
  Ints wide{};
  ATTN_DETAIL_UNROLL
  for (int lane = 0; lane < kLanes; ++lane) wide[lane] = from[lane];
#endif
  return __builtin_convertvector(wide, Floats);
}

/// A vector of half bytes, the low one first, each as a number from 0 to 15.
ATTN_DETAIL_INLINE Floats load_nibbles(const std::uint8_t* from) {
#if defined(ATTN_DETAIL_AVX512) || defined(ATTN_DETAIL_WIDE_LANES)
  const Ints is_second{0, 0, 0, 0, 0, 0, 0, 0, -1, -1, -1, -1, -1, -1, -1, -1};
  const Ints words =
      is_second ? load_as<std::int32_t>(from + 4) - Ints{} : load_as<std::int32_t>(from) - Ints{};
  const Ints wide = words >> Ints{0, 4, 8, 12, 16, 20, 24, 28, 0, 4, 8, 12, 16, 20, 24, 28};
#elif defined(ATTN_DETAIL_AVX2)
  const Ints wide = (load_as<std::int32_t>(from) - Ints{}) >> Ints{0, 4, 8, 12, 16, 20, 24, 28};
#elif defined(ATTN_DETAIL_NEON)
  const Ints wide = (std::int32_t{load_as<std::uint16_t>(from)} - Ints{}) >> Ints{0, 4, 8, 12};
#else
  Ints wide{};
  ATTN_DETAIL_UNROLL
  for (int lane = 0; lane < kLanes; ++lane) wide[lane] = from[lane / 2] >> (lane % 2 * 4);
#endif
  return __builtin_convertvector(wide & 0xF, Floats);
}

/// Keeps a vector that is used several times in a register; GCC would load it anew for each multiply-add.
template <class Vector>
ATTN_DETAIL_INLINE Vector in_register(Vector vector) {
#if defined(ATTN_DETAIL_AVX512) || defined(ATTN_DETAIL_AVX2)
  asm("" : "+v"(vector));
#endif
  return vector;
}

/// a * b + c, fused whatever -ffp-contract says.
ATTN_DETAIL_INLINE Floats fma(Floats a, Floats b, Floats c) {
#if defined(ATTN_DETAIL_AVX512)
  return _mm512_fmadd_ps(a, b, c);
#elif defined(ATTN_DETAIL_AVX2)
  return _mm256_fmadd_ps(a, b, c);
#elif defined(ATTN_DETAIL_NEON)
  return vfmaq_f32(c, a, b);
#else
  return a * b + c;
#endif
}

/// The larger; `known` if `candidate` is NaN.
ATTN_DETAIL_INLINE Floats max(Floats candidate, Floats known) {
#if defined(ATTN_DETAIL_AVX512)
  return _mm512_maskz_max_ps(kAllLanes, candidate, known);
#elif defined(ATTN_DETAIL_AVX2)
  return _mm256_max_ps(candidate, known);
#else
  return candidate > known ? candidate : known;
#endif
}

/// Turns infinities into NaN, so that an overflowed logit cannot pass for a hidden key. Two additions
/// leave the multiply-add units free.
ATTN_DETAIL_INLINE Floats flag_overflow(Floats x) { return x + (in_register(x) - x); }

/// e^x for x up to 88; exactly 1 at 0. It is exactly 0 below 2^-100, so that no subnormal weight slows the
/// second product. The error grows as 2^-24 |x|, as that of a logit of that size does anyway.
ATTN_DETAIL_INLINE Floats exp(Floats x) {
  constexpr auto kExcess = exp2_excess();
  const Floats rounded = fma(x, splat(kLog2E), splat(kRoundToExponent));
  const Floats fraction = fma(x, splat(kLog2E), kRoundToExponent - rounded);
  Floats sum = splat(kExcess.terms[0]);
  ATTN_DETAIL_UNROLL
  for (std::size_t term = 1; term < std::size(kExcess.terms); ++term)
    sum = fma(sum, fraction, splat(kExcess.terms[term]));
  const Floats value =
      fma(sum, fraction, splat(1)) * std::bit_cast<Floats>(std::bit_cast<Bits>(rounded) << 23U);
  return x < -69.0F ? Floats{} : value;
}

/// Lane i of the result is lane `Pick(i)` of `a` and `b` laid end to end.
template <int (*Pick)(int), int... Lane>
ATTN_DETAIL_INLINE Floats shuffle(Floats a, Floats b, std::integer_sequence<int, Lane...> /*lanes*/) {
#if defined(__clang__)
  return __builtin_shufflevector(a, b, Pick(Lane)...);
#else
  return __builtin_shuffle(a, b, Ints{Pick(Lane)...});
#endif
}

template <int (*Pick)(int)>
ATTN_DETAIL_INLINE Floats shuffle(Floats a, Floats b) {
  return shuffle<Pick>(a, b, std::make_integer_sequence<int, kLanes>{});
}

template <int Distance>
constexpr int partner_lane(int lane) {
  return lane ^ Distance;
}

/// Within each group of four lanes: two of the first vector's, `Parity` and `Parity + 2`, then the second's.
template <int Parity>
constexpr int alternate_lane(int lane) {
  return (lane & ~3) + (lane & 1) * 2 + Parity + (lane & 2) / 2 * kLanes;
}

ATTN_DETAIL_INLINE Floats add(Floats a, Floats b) { return a + b; }

/// Combines lanes that lie `Least` or more apart.
template <Floats (*Combine)(Floats, Floats), int Least, int Distance = kLanes / 2>
ATTN_DETAIL_INLINE Floats fold(Floats x) {
  if constexpr (Distance < Least) {
    return x;
  } else {
    return fold<Combine, Least, Distance / 2>(Combine(x, shuffle<partner_lane<Distance>>(x, x)));
  }
}

ATTN_DETAIL_INLINE float sum_lanes(Floats x) { return fold<add, 1>(x)[0]; }

/// Combines each group of four lanes of each of four vectors, into that group's four lanes.
template <Floats (*Combine)(Floats, Floats)>
ATTN_DETAIL_INLINE Floats reduce_groups(Floats a, Floats b, Floats c, Floats d) {
  const Floats ab = Combine(shuffle<alternate_lane<0>>(a, b), shuffle<alternate_lane<1>>(a, b));
  const Floats cd = Combine(shuffle<alternate_lane<0>>(c, d), shuffle<alternate_lane<1>>(c, d));
  return Combine(shuffle<alternate_lane<0>>(ab, cd), shuffle<alternate_lane<1>>(ab, cd));
}

/// Combines all the lanes of each of four vectors, into the first four lanes: a third of the work of doing
/// each alone.
template <Floats (*Combine)(Floats, Floats)>
ATTN_DETAIL_INLINE Floats reduce_four(Floats a, Floats b, Floats c, Floats d) {
  return fold<Combine, 4>(reduce_groups<Combine>(a, b, c, d));
}

/// Every other group of four lanes, from group `Parity`, of two vectors laid end to end.
template <int Parity>
constexpr int alternate_group(int lane) {
  return (lane / 4 * 2 + Parity) * 4 + lane % 4;
}

/// Lane i of the result is the sum of the lanes of vector i, of a whole vector's worth of them.
template <int Count = kLanes>
ATTN_DETAIL_INLINE Floats sum_each(const Floats* vectors) {
  if constexpr (Count == 4) {
    return reduce_groups<add>(vectors[0], vectors[1], vectors[2], vectors[3]);
  } else {
    const Floats a = sum_each<Count / 2>(vectors);
    const Floats b = sum_each<Count / 2>(vectors + Count / 2);
    return shuffle<alternate_group<0>>(a, b) + shuffle<alternate_group<1>>(a, b);
  }
}

}  // namespace ATTN_DETAIL_BUILD
}  // namespace attn::detail::cpu
