#pragma once

#include <cstdint>

#include "attn/core/macros.hpp"
#include "attn/cpu/build.hpp"
#include "attn/cpu/lookahead.hpp"
#include "attn/cpu/simd.hpp"

namespace attn::detail::cpu {
inline namespace ATTN_DETAIL_BUILD {

/// `Narrow`'s two products, with the same bits, for one panel and a whole tile whose rows lie end to
/// end. They read it in address order.
///
/// Where a vector is a cache line, `Narrow`'s blocks touch lines so far out of order that the hardware's
/// prefetcher gives up. These load more for each multiply-add, which is free while memory is the cost.
template <int TileKeys>
class InOrder {
  /// Rows are read in parts of four vectors.
  static constexpr int kPart = 4 * kLanes;

 public:
  /// The sums of longer values would not fit in the registers. At the most, a few do not.
  static constexpr int kMostQueries = 4;
  static constexpr bool takes(int queries, int dim, int value_dim) {
    return queries <= kMostQueries && dim % kPart == 0 && value_dim % kPart == 0 && value_dim <= 2 * kPart;
  }

  template <class T, int Height = kMostQueries>
  static void dot(const float* queries, int rows, const T* keys, int dim, float* logits) {
    if constexpr (Height > 1) {
      if (rows < Height) return dot<T, Height - 1>(queries, rows, keys, dim, logits);
    }
    dot_rows<Height>(queries, keys, dim, logits);
  }

  template <class T, int Height = kMostQueries>
  static void gather(const float* weights, int rows, const T* values, int count, int dim, const float* shrink,
                     float* sums) {
    if constexpr (Height > 1) {
      if (rows < Height) return gather<T, Height - 1>(weights, rows, values, count, dim, shrink, sums);
    }
    (dim == kPart ? gather_rows<Height, kPart, T> : gather_rows<Height, 2 * kPart, T>)(weights, values, count,
                                                                                       shrink, sums);
  }

 private:
  /// Fetches `Count` later elements into L2. With little arithmetic for each byte, the hardware's prefetcher
  /// keeps pace, and a long lead gets in its way. So does a lead of whole 4 KiB pages.
  template <int Height, int Count, class T>
  ATTN_DETAIL_INLINE static void fetch_beyond(const T* from) {
    constexpr int kLead = sizeof(T) == 4 && Height <= 2 ? 1792 : 5888;
    ATTN_DETAIL_UNROLL
    for (int byte = 0; byte < Count * int{sizeof(T)}; byte += 64)
      __builtin_prefetch(reinterpret_cast<const char*>(from) + kLead + byte, 0, kIntoL2);
  }

  template <int Height, class T>
  [[gnu::noinline]] static void dot_rows(const float* queries, const T* keys, int dim, float* logits) {
    for (int first = 0; first < TileKeys; first += kLanes) {
      Floats spread[Height][kLanes];
      for (int key = 0; key < kLanes; ++key) {
        Floats sums[Height] = {};
        for (std::int64_t c = 0; c < dim; c += kPart, keys += kPart) {
          fetch_beyond<Height, kPart>(keys);
          ATTN_DETAIL_UNROLL
          for (int i = 0; i < kPart; i += kLanes) {
            const Floats channels = in_register(load(keys + i));
            ATTN_DETAIL_UNROLL
            for (int row = 0; row < Height; ++row)
              sums[row] = fma(load(queries + std::int64_t{row} * dim + c + i), channels, sums[row]);
          }
        }
        ATTN_DETAIL_UNROLL
        for (int row = 0; row < Height; ++row) spread[row][key] = sums[row];
      }
      for (int row = 0; row < Height; ++row)
        store(logits + row * TileKeys + first, flag_overflow(sum_each(spread[row])));
    }
  }

  template <int Height, int Dim, class T>
  [[gnu::noinline]] static void gather_rows(const float* weights, const T* values, int count,
                                            const float* shrink, float* out) {
    constexpr int kVectors = Dim / kLanes;
    Floats sums[kVectors][Height] = {};
    for (std::int64_t key = 0; key < count; ++key, values += Dim) {
      fetch_beyond<Height, Dim>(values);
      ATTN_DETAIL_UNROLL
      for (int i = 0; i < kVectors; ++i) {
        const Floats channels = in_register(load(values + i * kLanes));
        ATTN_DETAIL_UNROLL
        for (int row = 0; row < Height; ++row)
          sums[i][row] = fma(splat(weights[row * TileKeys + key]), channels, sums[i][row]);
      }
    }
    ATTN_DETAIL_UNROLL
    for (int n = 0; n < Height * kVectors; ++n, out += kLanes)
      store(out, fma(load(out), splat(shrink[n / kVectors]), sums[n % kVectors][n / kVectors]));
  }
};

}  // namespace ATTN_DETAIL_BUILD
}  // namespace attn::detail::cpu
