#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>

#include "attn/core/macros.hpp"
#include "attn/core/shape.hpp"
#include "attn/core/site.hpp"
#include "attn/cpu/build.hpp"
#include "attn/cpu/lookahead.hpp"
#include "attn/cpu/panel.hpp"
#include "attn/cpu/rows.hpp"
#include "attn/cpu/simd.hpp"
#include "attn/cpu/stretches.hpp"
#include "attn/cpu/transpose.hpp"

namespace attn::detail::cpu {
inline namespace ATTN_DETAIL_BUILD {

/// The layout for many queries: they lie in the SIMD lanes. K and V are then read where they are, one
/// broadcast at a time, the softmax needs no step across lanes, and both products are the same register
/// block.
struct Wide {
  static constexpr int kStripRows = kLanes;

  /// A block of 6 x kStrips accumulators, its kStrips operands and a broadcast fill 15 of 16 registers, or 29
  /// of 32, and load once for every 1.5 or 2.4 multiply-adds.
  static constexpr int kStrips = kIsa.registers == 32 ? 4 : 2;
  static constexpr int kBlockHeight = 6;
  static constexpr int kRows = kStrips * kStripRows;

  /// With 16 lanes a panel has 64 rows, and decoding with one KV head fills half. The other half is then
  /// skipped, which changes no bit.
  static constexpr int kLeastStrips = kLanes == 16 ? kStrips / 2 : kStrips;
  static constexpr int kLeastRows = kLeastStrips * kStripRows;
  static constexpr bool is_short(int strips) { return kLeastStrips < kStrips && strips <= kLeastStrips; }

  /// Whole blocks of 6. A panel's logits then take 6 or 24 KiB of L1, and fixed costs per tile are about 1%.
  static constexpr int kTileKeys = kMostTileKeys;

  /// Many panels use a tile, so the arithmetic is the cost.
  static constexpr bool kStreams = false;
  static constexpr bool kMayReadInOrder = false;

  /// A panel's matrices are [channel or key][row].
  static constexpr int kInterleave = kRows;
  static constexpr int padded(int dim) { return dim; }
  static constexpr int padded_keys(int count) { return count; }

  /// The second product reads V down its columns. Rows a power of two apart would share a few sets of L1 and
  /// evict one another, so V is copied to rows an odd number of cache lines apart, once enough panels
  /// share the copy to pay for it.
  static constexpr bool copies_values(int panels) { return panels * kRows > 64; }
  static constexpr int copy_stride(int dim) { return static_cast<int>(ceil_div(dim, 16) | 1) * 16; }

  /// Broadcasts cannot widen, so 16-bit tiles are copied.
  template <class T>
  static constexpr bool reads_in_place(int /*dim*/) {
    return std::same_as<T, float>;
  }

  /// Aims at `count` rows, to be fetched during the products of `panels` panels.
  using Ahead = Stretches;
  static void aim(Ahead& ahead, const Lookahead::Row* rows, int count, int panels, RowSizes sizes) {
    ahead.aim(rows, count, panels * (kTileKeys + sizes.value_dim) / kBlockHeight, sizes.key_bytes,
              sizes.value_bytes);
  }

  /// Puts a strip's rows, `stride` apart, into its lanes.
  [[gnu::noinline]] static void pack(const float* rows, std::int64_t stride, int dim, float* strip) {
    std::int64_t c = 0;
    for (; c + kLanes <= dim; c += kLanes) transpose(rows + c, stride, strip + c * kRows, kRows);
    for (; c < dim; ++c) {
      for (int lane = 0; lane < kLanes; ++lane) strip[c * kRows + lane] = rows[lane * stride + c];
    }
  }

  /// The reverse for a strip's sums, each row times its factor. The rows are written in whole vectors.
  [[gnu::noinline]] static void unpack(const double* strip, const double* factors, int dim, float* rows,
                                       std::int64_t stride) {
    float square[kLanes * kLanes] = {};
    for (int first = 0; first < dim; first += kLanes) {
      for (int c = 0; c < std::min(kLanes, dim - first); ++c, strip += kRows) {
        for (int lane = 0; lane < kLanes; ++lane)
          square[c * kLanes + lane] = static_cast<float>(strip[lane] * factors[lane]);
      }
      transpose(square, kLanes, rows + first, stride);
    }
  }

  /// Calls `finish(row, strip, sum)` with the sum over i of a(row, i) * b[i][strip], for `Height` rows.
  template <int Height, int Strips, class A, class Finish>
  ATTN_DETAIL_INLINE static void block(int first, const A& a, const float* b, int depth, const Finish& finish,
                                       Stretches::Stretch stretch = {}) {
    Floats sums[Height * Strips];
    ATTN_DETAIL_UNROLL
    for (int n = 0; n < Height * Strips; ++n) sums[n] = Floats{};
    for (std::int64_t i = 0; i < depth; ++i, b += kRows) {
      stretch.step();
      Floats strips[Strips];
      ATTN_DETAIL_UNROLL
      for (int strip = 0; strip < Strips; ++strip) strips[strip] = in_register(load(b + strip * kLanes));
      ATTN_DETAIL_UNROLL
      for (int n = 0; n < Height * Strips; ++n)
        sums[n] = fma(splat(a(std::int64_t{first} + n / Strips, i)), strips[n % Strips], sums[n]);
    }
    ATTN_DETAIL_UNROLL
    for (int n = 0; n < Height * Strips; ++n) finish(first + n / Strips, n % Strips, sums[n]);
  }

  template <int Strips, class A, class Finish>
  ATTN_DETAIL_INLINE static void product(int height, const A& a, const float* b, int depth,
                                         const Finish& finish, Ahead& ahead) {
    int row = 0;
    // Blocks lower than 4 cannot hide the multiply-add's latency, so 8 rows go as 4 + 4.
    for (; row + kBlockHeight <= height && height - row != 8; row += kBlockHeight) {
      block<kBlockHeight, Strips>(row, a, b, depth, finish, ahead.next(depth));
    }
    for (; row + 4 <= height; row += 4) block<4, Strips>(row, a, b, depth, finish);
    for (; row < height; ++row) block<1, Strips>(row, a, b, depth, finish);
  }

  template <int Strips>
  [[gnu::noinline]] static void dot_strips(const float* queries, const float* const* keys, int count, int dim,
                                           float* logits, Ahead& ahead) {
    product<Strips>(
        count, [keys](std::int64_t key, std::int64_t c) { return keys[key][c]; }, queries, dim,
        [logits](int key, int strip, Floats sum) {
          store(logits + key * kRows + strip * kLanes, flag_overflow(sum));
          // Modifiers see the whole panel.
          if constexpr (Strips < kStrips) store(logits + key * kRows + (Strips + strip) * kLanes, Floats{});
        },
        ahead);
  }

  template <class T>
  static void dot(const float* queries, int strips, const Rows<T>& keys, int count, int dim, float* logits,
                  Ahead& ahead) {
    (is_short(strips) ? dot_strips<kLeastStrips> : dot_strips<kStrips>)(queries, keys.floats, count, dim,
                                                                        logits, ahead);
  }

  /// Calls `visit(offset into the logits, site)` in loops that the compiler vectorises with the policy
  /// inlined.
  template <class Layout, class Visit>
  ATTN_DETAIL_FLATTENED static void for_each_site(const PanelSites<Layout>& panel, const TileSites& tile,
                                                  int count, const Visit& visit) {
    for (int strip = 0; strip < kStrips; ++strip) {
      const TileBounds first = panel.bounds[strip];
      const std::int32_t* const heads = panel.head + strip * kLanes;
      const std::int32_t* const q_pos = panel.q_pos + strip * kLanes;
      const std::int32_t* const q_index = panel.q_index + strip * kLanes;
      const auto for_each_key = [&](auto head_of) {
        for (int key = 0; key < count; ++key) {
          const std::int32_t k_pos = tile.k_pos[key];
          const std::int32_t k_index = tile.k_index[key];
          const std::int64_t offset = key * kRows + strip * kLanes;
          ATTN_DETAIL_INDEPENDENT
          for (int lane = 0; lane < kLanes; ++lane) {
            visit(offset + lane, Site{first.batch, head_of(lane), first.kv_head, q_pos[lane], k_pos,
                                      q_index[lane], k_index});
          }
        }
      };
      if (panel.mixes_heads) {
        for_each_key([heads](int lane) { return heads[lane]; });
      } else {
        for_each_key([head = first.head](int /*lane*/) { return head; });
      }
    }
  }

  /// One past the last key that any row sees.
  static int reach(const std::int32_t* visible, int /*strips*/, int count) {
    for (; count > 0; --count) {
      std::int32_t any = 0;
      for (int row = 0; row < kRows; ++row) any |= visible[(count - 1) * kRows + row];
      if (any != 0) break;
    }
    return count;
  }

  static void hide(float* logits, const std::int32_t* visible, int /*strips*/, int count) {
    for (int i = 0; i < count * kRows; i += kLanes) {
      store(logits + i, load_as<Ints>(visible + i) != 0 ? load(logits + i) : splat(-kInfinity<float>));
    }
  }

  /// Turns logits into weights against the new peak, and gives the factor by which older sums shrink.
  template <int Strips>
  [[gnu::noinline]] static void weigh_strips(float* logits, int count, Softmax state, float* shrink) {
    Floats peak[Strips];
    Floats total[Strips];
    ATTN_DETAIL_UNROLL
    for (int strip = 0; strip < Strips; ++strip) {
      peak[strip] = load(state.peak + strip * kLanes);
      total[strip] = Floats{};
    }
    // Keys go in twos, from both ends, which halves the chain of comparisons. A NaN may hide its partner, but
    // spoils the row anyway.
    for (const float *low = logits, *high = logits + (count - 1) * kRows; low <= high;
         low += kRows, high -= kRows) {
      ATTN_DETAIL_UNROLL
      for (int strip = 0; strip < Strips; ++strip)
        peak[strip] = max(max(load(low + strip * kLanes), load(high + strip * kLanes)), peak[strip]);
    }
    for (float* key = logits; key < logits + count * kRows; key += kRows) {
      ATTN_DETAIL_UNROLL
      for (int strip = 0; strip < Strips; ++strip) {
        const Floats weight = exp(load(key + strip * kLanes) - peak[strip]);
        store(key + strip * kLanes, weight);
        total[strip] += weight;
      }
    }
    ATTN_DETAIL_UNROLL
    for (int strip = 0; strip < Strips; ++strip) {
      const int row = strip * kLanes;
      const Floats factor = exp(load(state.peak + row) - peak[strip]);
      store(shrink + row, factor);
      store(state.total + row, fma(load(state.total + row), factor, total[strip]));
      store(state.peak + row, peak[strip]);
    }
  }

  static void weigh(float* logits, int strips, int count, Softmax state, float* shrink) {
    (is_short(strips) ? weigh_strips<kLeastStrips> : weigh_strips<kStrips>)(logits, count, state, shrink);
  }

  /// sums = sums * shrink + weights . values. The tile is summed from zero first, which rounds far less.
  template <int Strips>
  [[gnu::noinline]] static void gather_strips(const float* weights, const float* const* values, int count,
                                              int dim, const float* shrink, float* sums, Ahead& ahead) {
    product<Strips>(
        dim, [values](std::int64_t c, std::int64_t key) { return values[key][c]; }, weights, count,
        [shrink, sums](int c, int strip, Floats sum) {
          float* const at = sums + c * kRows + strip * kLanes;
          store(at, fma(load(at), load(shrink + strip * kLanes), sum));
        },
        ahead);
  }

  template <class T>
  static void gather(const float* weights, int strips, const Rows<T>& values, int count, int dim,
                     const float* shrink, float* sums, Ahead& ahead) {
    (is_short(strips) ? gather_strips<kLeastStrips> : gather_strips<kStrips>)(weights, values.floats, count,
                                                                              dim, shrink, sums, ahead);
  }

  /// Adds exp(logit - lse) to each key's mass. Rows whose `lse` is infinity add nothing.
  [[gnu::noinline]] static void add_mass(const float* logits, int /*strips*/, int count, const float* lse,
                                         double* mass) {
    for (int key = 0; key < count; ++key) {
      Floats sum{};
      ATTN_DETAIL_UNROLL
      for (int row = 0; row < kRows; row += kLanes)
        sum += weight_from(load(logits + key * kRows + row), load(lse + row));
      mass[key] += sum_lanes(sum);
    }
  }
};

}  // namespace ATTN_DETAIL_BUILD
}  // namespace attn::detail::cpu
