#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <cstring>
#include <numeric>

#include "attn/core/macros.hpp"
#include "attn/core/shape.hpp"
#include "attn/core/site.hpp"
#include "attn/cpu/build.hpp"
#include "attn/cpu/in_order.hpp"
#include "attn/cpu/lookahead.hpp"
#include "attn/cpu/panel.hpp"
#include "attn/cpu/rows.hpp"
#include "attn/cpu/simd.hpp"

namespace attn::detail::cpu {
inline namespace ATTN_DETAIL_BUILD {

/// A block is 4 rows by this many keys, or vectors of channels. That takes a usual query group through a tile
/// in one pass, and with 16 registers its accumulators and operands fill them all.
inline constexpr int kBlockWidth = kIsa.registers == 32 ? 4 : 3;

/// The layout for decoding, where the queries are too few to fill the lanes. Channels lie in the lanes for
/// the products, and keys for the policies and the softmax. 16-bit K and V are widened in registers.
template <int TileKeys>
struct NarrowOf {
  static constexpr int kStripRows = 1;
  static constexpr int kStrips = 4;
  static constexpr int kRows = kStrips;
  static constexpr int kTileKeys = TileKeys;

  /// A tile is read about once, so memory is the cost.
  static constexpr bool kStreams = true;

  /// Not with the large tiles, which are for codes.
  static constexpr bool kMayReadInOrder = kLanes == 16 && kTileKeys < kMostTileKeys;

  /// A panel's matrices are [row][channel or key], padded with zeros to whole vectors.
  static constexpr int kInterleave = 1;
  static constexpr int padded(int dim) { return static_cast<int>(round_up(dim, kLanes)); }

  /// A tile's last row repeats up to whole blocks and whole vectors.
  static constexpr int kRound = std::lcm(kBlockWidth, kLanes);
  static constexpr int padded_keys(int count) { return static_cast<int>(round_up(count, kRound)); }
  static_assert(kTileKeys % kRound == 0, "padding must stay within a tile");

  static constexpr bool copies_values(int /*panels*/) { return false; }
  static constexpr int copy_stride(int dim) { return padded(dim); }

  template <class T>
  static constexpr bool reads_in_place(int dim) {
    return dim % kLanes == 0;
  }

  /// How often the two products of `panels` panels step the look-ahead, per key.
  static constexpr int steps_per_key(int panels, int dim, int value_dim) {
    const auto value_blocks = static_cast<int>(ceil_div(value_dim, kBlockWidth * kLanes));
    return std::max(1, panels * padded(dim) / (kBlockWidth * kLanes) + panels * value_blocks);
  }

  using Ahead = Lookahead;
  static void aim(Lookahead& ahead, const Lookahead::Row* rows, int count, int panels, RowSizes sizes) {
    ahead.aim(rows, count, steps_per_key(panels, sizes.dim, sizes.value_dim), sizes.key_bytes,
              sizes.value_bytes, Lookahead::lag_for(sizes.key_bytes));
  }

  /// A strip is one row, so these only copy.
  static void pack(const float* row, std::int64_t /*stride*/, int dim, float* strip) {
    for (int c = 0; c < dim; c += kLanes) store(strip + c, load(row + c));
  }

  static void unpack(const double* strip, const double* factor, int dim, float* row,
                     std::int64_t /*stride*/) {
    for (int c = 0; c < dim; c += kLanes) {
      for (int lane = 0; lane < kLanes; ++lane) row[c + lane] = static_cast<float>(strip[c + lane] * *factor);
    }
  }

  template <int Width>
  ATTN_DETAIL_INLINE static void accumulate(Floats factor, const Floats* operands, Floats* sums) {
    ATTN_DETAIL_UNROLL
    for (int i = 0; i < Width; ++i) sums[i] = fma(factor, operands[i], sums[i]);
  }

  /// The dot products of `Height` rows with a block of keys, each still spread over a vector's lanes. A row's
  /// go `kRound` vectors after the last's.
  template <int Height, class T>
  ATTN_DETAIL_INLINE static void dot_block(const float* queries, const T* const* keys, int width, Floats* out,
                                           Lookahead& ahead) {
    Floats sums[Height * kBlockWidth];
    ATTN_DETAIL_UNROLL
    for (int n = 0; n < Height * kBlockWidth; ++n) sums[n] = Floats{};
    for (std::int64_t c = 0; c < width; c += kLanes) {
      ahead.step<sizeof(T)>();
      Floats channels[kBlockWidth];
      ATTN_DETAIL_UNROLL
      for (int key = 0; key < kBlockWidth; ++key) channels[key] = in_register(load(keys[key] + c));
      ATTN_DETAIL_UNROLL
      for (int row = 0; row < Height; ++row) {
        accumulate<kBlockWidth>(in_register(load(queries + std::int64_t{row} * width + c)), channels,
                                sums + row * kBlockWidth);
      }
    }
    ATTN_DETAIL_UNROLL
    for (int n = 0; n < Height * kBlockWidth; ++n) out[n / kBlockWidth * kRound + n % kBlockWidth] = sums[n];
  }

  /// Summing the lanes of a vector's worth of products at once takes a third of the time that a block's
  /// would.
  [[gnu::noinline]] static void sum_spread(const Floats* spread, int rows, int count, float* logits) {
    for (int row = 0; row < rows; ++row) {
      for (int key = 0; key < count; key += kLanes)
        store(logits + row * kTileKeys + key, flag_overflow(sum_each(spread + row * kRound + key)));
    }
  }

  template <class T, int Height = kStrips>
  [[gnu::noinline]] static void dot(const float* queries, int rows, const T* const* keys, int count,
                                    int width, float* logits, Lookahead& ahead) {
    if constexpr (Height > 1) {
      if (rows < Height) return dot<T, Height - 1>(queries, rows, keys, count, width, logits, ahead);
    }
    Lookahead local = ahead;  // a copy stays in registers
    for (int first = 0; first < count; first += kRound) {
      const int round = std::min(kRound, padded(count) - first);
      Floats spread[Height * kRound];
      for (int key = 0; key < round; key += kBlockWidth)
        dot_block<Height>(queries, keys + first + key, width, spread + key, local);
      sum_spread(spread, Height, round, logits + first);
    }
    ahead = local;
  }

  template <class T>
  static void dot(const float* queries, int rows, const Rows<T>& keys, int count, int dim, float* logits,
                  Lookahead& ahead) {
    if constexpr (kMayReadInOrder) {
      if (keys.in_order != nullptr) return InOrder<kTileKeys>::dot(queries, rows, keys.in_order, dim, logits);
    }
    keys.visit([&](const auto* const* pointers) {
      dot(queries, rows, pointers, count, padded(dim), logits, ahead);
    });
  }

  /// Calls `visit(offset into the logits, site)` in loops that the compiler vectorises with the policy
  /// inlined.
  template <class Layout, class Visit>
  ATTN_DETAIL_FLATTENED static void for_each_site(const PanelSites<Layout>& panel, const TileSites& tile,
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
    // The four rows' states lie in four lanes, so that they share the steps across lanes.
    static_assert(kRows == 4, "reduce_four takes the rows");
    const Floats old_peak{state.peak[0], state.peak[1], state.peak[2], state.peak[3]};
    const Floats old_total{state.total[0], state.total[1], state.total[2], state.total[3]};
    Floats lanes[kRows];
    ATTN_DETAIL_UNROLL
    for (int row = 0; row < kRows; ++row) {
      float* const line = logits + row * kTileKeys;
      lanes[row] = splat(old_peak[row]);
      if (row >= rows) continue;
      std::fill(line + count, line + padded(count), -kInfinity<float>);
      for (int key = 0; key < count; key += kLanes) lanes[row] = max(load(line + key), lanes[row]);
    }
    const Floats peak = reduce_four<max>(lanes[0], lanes[1], lanes[2], lanes[3]);
    ATTN_DETAIL_UNROLL
    for (int row = 0; row < kRows; ++row) {
      float* const line = logits + row * kTileKeys;
      lanes[row] = Floats{};
      for (int key = 0; row < rows && key < count; key += kLanes) {
        const Floats weight = exp(load(line + key) - peak[row]);
        store(line + key, weight);
        lanes[row] += weight;
      }
    }
    const Floats factor = exp(old_peak - peak);
    const Floats total = fma(old_total, factor, reduce_four<add>(lanes[0], lanes[1], lanes[2], lanes[3]));
    std::memcpy(shrink, &factor, kRows * sizeof(float));
    std::memcpy(state.total, &total, kRows * sizeof(float));
    std::memcpy(state.peak, &peak, kRows * sizeof(float));
  }

  /// `values[key] + channel` is something to `load`.
  template <int Height, int Width, class Values>
  ATTN_DETAIL_INLINE static void gather_block(const float* weights, const Values values, int count, int first,
                                              int width, const float* shrink, float* out, Lookahead& ahead) {
    Floats sums[Height * Width];
    ATTN_DETAIL_UNROLL
    for (int n = 0; n < Height * Width; ++n) sums[n] = Floats{};
    for (std::int64_t key = 0; key < count; ++key) {
      ahead.step<std::same_as<Values, const float* const*> ? 4 : 2>();
      Floats channels[Width];
      ATTN_DETAIL_UNROLL
      for (int i = 0; i < Width; ++i) channels[i] = in_register(load(values[key] + first + i * kLanes));
      ATTN_DETAIL_UNROLL
      for (int row = 0; row < Height; ++row) {
        accumulate<Width>(splat(weights[row * kTileKeys + key]), channels, sums + row * Width);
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
    // A lone vector is slow, so one more than a block goes in twos.
    for (; c + kBlockWidth * kLanes <= width && width - c != (kBlockWidth + 1) * kLanes;
         c += kBlockWidth * kLanes) {
      gather_block<Height, kBlockWidth>(weights, values, count, c, width, shrink, sums, local);
    }
    for (; c + 2 * kLanes <= width; c += 2 * kLanes)
      gather_block<Height, 2>(weights, values, count, c, width, shrink, sums, local);
    if (c < width) gather_block<Height, 1>(weights, values, count, c, width, shrink, sums, local);
    ahead = local;
  }

  template <class T>
  static void gather(const float* weights, int rows, const Rows<T>& values, int count, int dim,
                     const float* shrink, float* sums, Lookahead& ahead) {
    if constexpr (kMayReadInOrder) {
      if (values.in_order != nullptr)
        return InOrder<kTileKeys>::gather(weights, rows, values.in_order, count, dim, shrink, sums);
    }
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

/// Its tiles are small, so that one fetched ahead is mostly still in L1 when its turn comes: 24 keys and
/// values of 128 floats are 24 KiB. At 96 keys, long decoding is a tenth slower.
using Narrow = NarrowOf<8 * kBlockWidth>;

}  // namespace ATTN_DETAIL_BUILD
}  // namespace attn::detail::cpu
