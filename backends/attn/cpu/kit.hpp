#pragma once

#include <algorithm>
#include <cstdint>

#include "attn/core/macros.hpp"
#include "attn/core/source.hpp"
#include "attn/cpu/build.hpp"
#include "attn/cpu/rows.hpp"
#include "attn/cpu/side.hpp"
#include "attn/cpu/simd.hpp"
#include "attn/cpu/tile.hpp"
#include "attn/cpu/transpose.hpp"

namespace attn::detail::cpu {
inline namespace ATTN_DETAIL_BUILD {

/// One thread's SIMD steps, for kernels that live above the backend and so cannot name it.
ATTN_DETAIL_ON_USE
struct Kit {
  using Vector = Floats;
  static constexpr int kWidth = kLanes;

  ATTN_DETAIL_INLINE static Vector load(const float* from) { return cpu::load(from); }
  ATTN_DETAIL_INLINE static void store(float* to, Vector x) { cpu::store(to, x); }
  ATTN_DETAIL_INLINE static Vector splat(float x) { return cpu::splat(x); }
  ATTN_DETAIL_INLINE static Vector fma(Vector a, Vector b, Vector c) { return cpu::fma(a, b, c); }
  ATTN_DETAIL_INLINE static Vector max(Vector a, Vector b) { return cpu::max(a, b); }
  ATTN_DETAIL_INLINE static Vector exp(Vector x) { return cpu::exp(x); }
  ATTN_DETAIL_INLINE static float sum(Vector x) { return sum_lanes(x); }
  ATTN_DETAIL_INLINE static float largest(Vector x) { return fold<cpu::max, 1>(x)[0]; }

  /// Zeros in all lanes from `count` on.
  ATTN_DETAIL_INLINE static Vector first_lanes(Vector x, int count) {
    static constexpr std::int32_t kNumbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return load_as<Ints>(kNumbers) < count ? x : Vector{};
  }

  static constexpr auto kTranspose = cpu::transpose;
  template <class T>
  static constexpr auto kWiden = cpu::widen<T>;
  template <class T>
  static constexpr auto kNarrow = cpu::narrow<T>;
  template <class C>
  static constexpr auto kCopyRotatedKey = cpu::copy_key<C>;
  template <class Source>
  static constexpr auto kCopyValue = Side<Source, false>::copy;

  /// c = a b, or keep c + a b, for matrices that fit the caches. An element's bits depend on its own row and
  /// column alone.
  struct Product {
    std::int64_t rows;
    std::int64_t columns;  ///< whole vectors
    std::int64_t depth;
    const float* a;
    std::int64_t a_stride;
    std::int64_t a_step;  ///< along the depth
    const float* b;
    std::int64_t b_stride;
    float* c;
    std::int64_t c_stride;
    bool adds = false;
    float keep = 1;
  };

  /// The register block is `Wide`'s.
  template <int Strips = (kIsa.registers == 32 ? 4 : 2)>
  static void multiply(const Product& p, std::int64_t column = 0) {
    for (; column + Strips * kLanes <= p.columns; column += Strips * kLanes) {
      std::int64_t row = 0;
      for (; row + 6 <= p.rows && p.rows - row != 8; row += 6) block<6, Strips>(p, row, column);
      for (; row + 4 <= p.rows; row += 4) block<4, Strips>(p, row, column);
      for (; row < p.rows; ++row) block<1, Strips>(p, row, column);
    }
    if constexpr (Strips > 1) {
      if (column < p.columns) multiply<Strips - 1>(p, column);
    }
  }

 private:
  template <int Height, int Strips>
  [[gnu::noinline]] static void block(const Product& p, std::int64_t row, std::int64_t column) {
    Vector sums[Height * Strips];
    ATTN_DETAIL_UNROLL
    for (int n = 0; n < Height * Strips; ++n) sums[n] = Vector{};
    const float* a = p.a + row * p.a_stride;
    const float* b = p.b + column;
    for (std::int64_t i = 0; i < p.depth; ++i, a += p.a_step, b += p.b_stride) {
      Vector strips[Strips];
      ATTN_DETAIL_UNROLL
      for (int strip = 0; strip < Strips; ++strip) strips[strip] = in_register(load(b + strip * kLanes));
      ATTN_DETAIL_UNROLL
      for (int n = 0; n < Height * Strips; ++n)
        sums[n] = fma(splat(a[n / Strips * p.a_stride]), strips[n % Strips], sums[n]);
    }
    float* const c = p.c + row * p.c_stride + column;
    const Vector keep = splat(p.keep);
    ATTN_DETAIL_UNROLL
    for (int n = 0; n < Height * Strips; ++n) {
      float* const at = c + n / Strips * p.c_stride + n % Strips * kLanes;
      store(at, p.adds ? fma(load(at), keep, sums[n]) : sums[n]);
    }
  }
};

}  // namespace ATTN_DETAIL_BUILD
}  // namespace attn::detail::cpu
