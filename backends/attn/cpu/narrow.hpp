#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "attn/core/macros.hpp"
#include "attn/core/shape.hpp"
#include "attn/core/site.hpp"
#include "attn/cpu/lookahead.hpp"
#include "attn/cpu/panel.hpp"
#include "attn/cpu/rows.hpp"
#include "attn/cpu/simd.hpp"

namespace attn::detail::cpu {

/// The layout for decoding, where the queries are too few to fill the lanes. Channels lie in the lanes for
/// the products, and keys for the policies and the softmax. 16-bit K and V are widened in registers.
struct Narrow {
  static constexpr int kStripRows = 1;

  /// A block is kStrips rows by 4 keys, or by 4 vectors of channels: half of the registers.
  static constexpr int kStrips = kIsa.registers == 32 ? 4 : 2;
  static constexpr int kBlockWidth = 4;
  static constexpr int kRows = kStrips;

  static constexpr bool kLooksAhead = true;

  /// A panel's matrices are [row][channel or key], padded with zeros to whole vectors.
  static constexpr int kInterleave = 1;
  static constexpr int padded(int dim) { return static_cast<int>(round_up(dim, kLanes)); }

  static constexpr bool kCopiesValues = false;
  static constexpr int copy_stride(int dim) { return padded(dim); }

  template <class T>
  static constexpr bool reads_in_place(int dim) {
    return dim % kLanes == 0;
  }

  /// How often one panel's two products step the look-ahead, per key.
  static constexpr double steps_per_key(int dim, int value_dim) {
    const int value_blocks = padded(value_dim) / (kBlockWidth * kLanes);
    return static_cast<double>(padded(dim)) / (kBlockWidth * kLanes) + value_blocks;
  }

  /// The dot products of `Height` rows with four keys.
  template <int Height, class T>
  ATTN_DETAIL_INLINE static void dot_block(const float* queries, const T* const* keys, int width, float* out,
                                           Lookahead& ahead) {
    Floats sums[Height * kBlockWidth];
    ATTN_DETAIL_UNROLL
    for (int n = 0; n < Height * kBlockWidth; ++n) sums[n] = Floats{};
    for (std::int64_t c = 0; c < width; c += kLanes) {
      ahead.step();
      Floats query[Height];
      ATTN_DETAIL_UNROLL
      for (int row = 0; row < Height; ++row)
        query[row] = in_register(load(queries + std::int64_t{row} * width + c));
      ATTN_DETAIL_UNROLL
      for (int key = 0; key < kBlockWidth; ++key) {
        const Floats channels = in_register(load(keys[key] + c));
        ATTN_DETAIL_UNROLL
        for (int row = 0; row < Height; ++row) {
          Floats& sum = sums[row * kBlockWidth + key];
          sum = fma(query[row], channels, sum);
        }
      }
    }
    ATTN_DETAIL_UNROLL
    for (int row = 0; row < Height; ++row) {
      const int n = row * kBlockWidth;
      const Floats four = flag_overflow(sum_lanes(sums[n], sums[n + 1], sums[n + 2], sums[n + 3]));
      std::memcpy(out + row * kTileKeys, &four, kBlockWidth * sizeof(float));
    }
  }

  /// `keys` repeats its last row up to a whole number of vectors.
  template <class T, int Height = kStrips>
  [[gnu::noinline]] static void dot(const float* queries, int rows, const T* const* keys, int count,
                                    int width, float* logits, Lookahead& ahead) {
    if constexpr (Height > 1) {
      if (rows < Height) return dot<T, Height - 1>(queries, rows, keys, count, width, logits, ahead);
    }
    Lookahead local = ahead;  // a copy stays in registers
    for (int key = 0; key < padded(count); key += kBlockWidth) {
      dot_block<Height>(queries, keys + key, width, logits + key, local);
    }
    ahead = local;
  }

  template <class T>
  static void dot(const float* queries, int rows, const Rows<T>& keys, int count, int dim, float* logits,
                  Lookahead& ahead) {
    keys.visit([&](const auto* const* pointers) {
      dot(queries, rows, pointers, count, padded(dim), logits, ahead);
    });
  }

  /// Calls `visit(offset into the logits, site)` in loops that the compiler vectorises with the policy
  /// inlined.
  template <class Visit>
  ATTN_DETAIL_INLINE static void for_each_site(const PanelSites<Narrow>& panel, const TileSites& tile,
                                               int count, const Visit& visit) {
    for (int row = 0; row < panel.strips; ++row) {
      const TileBounds query = panel.bounds[row];
      for (std::int64_t key = 0; key < count; key += kLanes) {
        ATTN_DETAIL_INDEPENDENT
        for (int lane = 0; lane < kLanes; ++lane) {
          visit(row * kTileKeys + key + lane,
                Site{query.batch, query.head, query.kv_head, query.q_pos.min, tile.k_pos[key + lane],
                     query.q_index.min, tile.k_index[key + lane]});
        }
      }
    }
  }

  /// One past the last key that any row sees.
  static int reach(const std::int32_t* visible, int rows, int count) {
    for (; count > 0; --count) {
      for (int row = 0; row < rows; ++row) {
        if (visible[row * kTileKeys + count - 1] != 0) return count;
      }
    }
    return 0;
  }

  static void hide(float* logits, const std::int32_t* visible, int rows, int count) {
    for (int row = 0; row < rows; ++row) {
      for (int i = row * kTileKeys; i < row * kTileKeys + count; i += kLanes) {
        store(logits + i, load_as<Ints>(visible + i) != 0 ? load(logits + i) : splat(-kInfinity<float>));
      }
    }
  }

  /// Turns logits into weights against the new peak, and gives the factor by which older sums shrink.
  [[gnu::noinline]] static void weigh(float* logits, int rows, int count, Softmax state, float* shrink) {
    for (int row = 0; row < rows; ++row, logits += kTileKeys) {
      std::fill(logits + count, logits + padded(count), -kInfinity<float>);
      Floats peaks = splat(state.peak[row]);
      for (int key = 0; key < count; key += kLanes) peaks = max(load(logits + key), peaks);
      const float peak = max_lane(peaks);
      Floats total{};
      for (int key = 0; key < count; key += kLanes) {
        const Floats weight = exp(load(logits + key) - peak);
        store(logits + key, weight);
        total += weight;
      }
      const Floats factor = exp(splat(state.peak[row] - peak));
      shrink[row] = factor[0];
      state.total[row] = fma(splat(state.total[row]), factor, splat(sum_lanes(total)))[0];
      state.peak[row] = peak;
    }
  }

  template <int Height, int Width, class T>
  ATTN_DETAIL_INLINE static void gather_block(const float* weights, const T* const* values, int count,
                                              int first, int width, const float* shrink, float* out,
                                              Lookahead& ahead) {
    Floats sums[Height * Width];
    ATTN_DETAIL_UNROLL
    for (int n = 0; n < Height * Width; ++n) sums[n] = Floats{};
    for (std::int64_t key = 0; key < count; ++key) {
      if constexpr (Width == kBlockWidth) ahead.step();
      const T* const value = values[key] + first;
      ATTN_DETAIL_UNROLL
      for (int column = 0; column < Width; ++column) {
        const Floats channels = in_register(load(value + column * kLanes));
        ATTN_DETAIL_UNROLL
        for (int row = 0; row < Height; ++row) {
          Floats& sum = sums[row * Width + column];
          sum = fma(splat(weights[row * kTileKeys + key]), channels, sum);
        }
      }
    }
    ATTN_DETAIL_UNROLL
    for (int n = 0; n < Height * Width; ++n) {
      float* const at = out + n / Width * width + first + n % Width * kLanes;
      store(at, fma(load(at), splat(shrink[n / Width]), sums[n]));
    }
  }

  /// sums = sums * shrink + weights . values. The tile is summed from zero first, which rounds far less.
  template <class T, int Height = kStrips>
  [[gnu::noinline]] static void gather(const float* weights, int rows, const T* const* values, int count,
                                       int width, const float* shrink, float* sums, Lookahead& ahead) {
    if constexpr (Height > 1) {
      if (rows < Height)
        return gather<T, Height - 1>(weights, rows, values, count, width, shrink, sums, ahead);
    }
    Lookahead local = ahead;
    int c = 0;
    for (; c + kBlockWidth * kLanes <= width; c += kBlockWidth * kLanes) {
      gather_block<Height, kBlockWidth>(weights, values, count, c, width, shrink, sums, local);
    }
    ahead = local;
    for (; c < width; c += kLanes)
      gather_block<Height, 1>(weights, values, count, c, width, shrink, sums, ahead);
  }

  template <class T>
  static void gather(const float* weights, int rows, const Rows<T>& values, int count, int dim,
                     const float* shrink, float* sums, Lookahead& ahead) {
    values.visit([&](const auto* const* pointers) {
      gather(weights, rows, pointers, count, padded(dim), shrink, sums, ahead);
    });
  }

  /// Adds exp(logit - lse) to each key's mass.
  [[gnu::noinline]] static void add_mass(const float* logits, int rows, int count, const float* lse,
                                         double* mass) {
    for (int row = 0; row < rows; ++row) {
      for (int key = 0; key < count; key += kLanes) {
        const Floats weight = weight_from(load(logits + row * kTileKeys + key), splat(lse[row]));
        for (int lane = 0; lane < std::min(kLanes, count - key); ++lane) mass[key + lane] += weight[lane];
      }
    }
  }
};

}  // namespace attn::detail::cpu
