#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <utility>

#include "attn/core/codes.hpp"
#include "attn/core/macros.hpp"
#include "attn/cpu/build.hpp"
#include "attn/cpu/decode.hpp"
#include "attn/cpu/fixed_point.hpp"
#include "attn/cpu/lookahead.hpp"
#include "attn/cpu/narrow.hpp"
#include "attn/cpu/rows.hpp"
#include "attn/cpu/simd.hpp"
#include "attn/cpu/tile_codes.hpp"

namespace attn::detail::cpu {
inline namespace ATTN_DETAIL_BUILD {

/// The layout for decoding from a quantised cache, whose products read codes in place.
///
/// A key is minimum + code * scale in each channel, so q . k = (q * scale) . code + q . minimum, and the
/// grids cost once for a block of keys. A value is decoded in registers. Codes are small enough for large
/// tiles, which hold whole blocks and spread a tile's fixed costs.
struct CodedNarrow : NarrowOf<kMostTileKeys> {
  /// The first product takes this many keys at once. An even number divides the usual block.
  static constexpr int kKeys = kBlockWidth / 2 * 2;
  static_assert(kTileKeys + kKeys <= TileCodes::kListed, "a block must stay within the list");

  /// The second takes this many vectors of channels at once, all of one group.
  static constexpr int kValueVectors = kLanes == 4 ? kKeys : 2;
  static constexpr int kValueChannels = kValueVectors * kLanes;

  static bool reads_key_codes(int dim) { return dim % kLanes == 0; }
  static bool reads_value_codes(int dim, Coding coding) {
    return dim % kValueChannels == 0 && (coding.group % kValueChannels == 0 || coding.group >= dim);
  }

  template <class T>
  static void dot(const float* queries, int rows, CodesOrRows<T> keys, int count, int dim, float* logits,
                  Lookahead& ahead) {
    if (keys.codes == nullptr) return NarrowOf::dot(queries, rows, *keys.rows, count, dim, logits, ahead);
    (keys.codes->coding.bits == 8 ? dot_codes<8> : dot_codes<4>)(queries, rows, *keys.codes, count, dim,
                                                                 logits);
  }

  template <class T>
  static void gather(const float* weights, int rows, CodesOrRows<T> values, int count, int dim,
                     const float* shrink, float* sums, Lookahead& ahead) {
    if (values.codes == nullptr)
      return NarrowOf::gather(weights, rows, *values.rows, count, dim, shrink, sums, ahead);
    (values.codes->coding.bits == 8 ? gather_codes<T, 8> : gather_codes<T, 4>)(weights, rows, *values.codes,
                                                                               count, dim, shrink, sums);
  }

 private:
  /// Writes queries * scales to `folded`, the rows taking turns by vectors, and the lanes of queries . minima
  /// to `starts`.
  template <int Height>
  ATTN_DETAIL_INLINE static void fold(const float* queries, const float* block, int dim, float* folded,
                                      Floats* starts) {
    ATTN_DETAIL_UNROLL
    for (int row = 0; row < Height; ++row) starts[row] = Floats{};
    for (std::int64_t c = 0; c < dim; c += kLanes) {
      const Floats scales = load(block + c);
      const Floats minima = load(block + dim + c);
      ATTN_DETAIL_UNROLL
      for (std::int64_t row = 0; row < Height; ++row, folded += kLanes) {
        const Floats query = in_register(load(queries + row * dim + c));
        store(folded, query * scales);
        starts[row] = fma(query, minima, starts[row]);
      }
    }
  }

  /// Adds the products of folded queries with a block of keys to `sums`, [row][key], lane by lane.
  template <int Bits, int Height>
  ATTN_DETAIL_INLINE static void multiply(const float* folded, const Lookahead::Row* keys, int dim,
                                          Floats* sums) {
    const std::uint8_t* rows[kKeys];
    ATTN_DETAIL_UNROLL
    for (int key = 0; key < kKeys; ++key) rows[key] = static_cast<const std::uint8_t*>(keys[key].key);
    const std::int64_t end = dim * Bits / 8;
#if !defined(__CUDACC__)
#pragma GCC unroll 2
#endif
    for (std::int64_t byte = 0; byte < end; byte += kLanes * Bits / 8) {
      Floats channels[kKeys];
      ATTN_DETAIL_UNROLL
      for (int key = 0; key < kKeys; ++key) channels[key] = in_register(load(Codes<Bits>{rows[key] + byte}));
      ATTN_DETAIL_UNROLL
      for (int row = 0; row < Height; ++row, folded += kLanes)
        accumulate<kKeys>(in_register(load(folded)), channels, sums + row * kKeys);
    }
  }

  /// Products wait in a ring until a vector's worth of keys can have their lanes summed together.
  template <int Height>
  struct Waiting {
    Floats ring[Height][2 * kLanes];

    ATTN_DETAIL_INLINE Floats& at(int row, int key) { return ring[row][key & (2 * kLanes - 1)]; }

    ATTN_DETAIL_INLINE void finish(int first, float* logits) {
      ATTN_DETAIL_UNROLL
      for (int row = 0; row < Height; ++row)
        store(logits + row * kTileKeys + first, flag_overflow(sum_each(&at(row, first))));
    }
  };

  /// Fetches what goes with a block of keys. A row of codes is too few cache lines to make a burst.
  ATTN_DETAIL_INLINE static void fetch_block(const TileCodes& tile, int key, std::int64_t grid_floats) {
    const int bytes = tile.value_bytes > 0 ? tile.value_bytes : tile.key_bytes;
    ATTN_DETAIL_UNROLL
    for (int i = key; i < key + kKeys; ++i) {
      const auto* const row =
          static_cast<const char*>(tile.value_bytes > 0 ? tile.rows[i].value : tile.next_rows[i].key);
      for (std::int64_t offset = 0; offset < bytes; offset += 64) __builtin_prefetch(row + offset);
    }
    ATTN_DETAIL_UNROLL
    for (int i = 0; i < kKeys; i += 2) __builtin_prefetch(tile.next_grids + (key + i) * grid_floats);
  }

  template <int Bits, int Height = kStrips>
  [[gnu::noinline]] static void dot_codes(const float* queries, int rows, const TileCodes& tile, int count,
                                          int dim, float* logits) {
    if constexpr (Height > 1) {
      if (rows < Height) return dot_codes<Bits, Height - 1>(queries, rows, tile, count, dim, logits);
    }
    const std::int64_t grid_floats = 2 * dim / tile.coding.group;
    Waiting<Height> waiting;
    int done = 0;
    int key = 0;
    for (const TileCodes::Run* run = tile.runs; key < count; ++run) {
      Floats starts[Height];
      fold<Height>(queries, run->block, dim, tile.folded, starts);
      for (const int end = std::min(run->end, count); key < end;) {
        fetch_block(tile, key, grid_floats);
        Floats sums[Height * kKeys];
        ATTN_DETAIL_UNROLL
        for (int n = 0; n < Height * kKeys; ++n) sums[n] = starts[n / kKeys];
        multiply<Bits, Height>(tile.folded, tile.rows + key, dim, sums);
        ATTN_DETAIL_UNROLL
        for (int n = 0; n < Height * kKeys; ++n) waiting.at(n / kKeys, key + n % kKeys) = sums[n];
        key = std::min(key + kKeys, end);  // the next run overwrites what lies beyond this one
        if (key - done >= kLanes) waiting.finish(std::exchange(done, done + kLanes), logits);
      }
    }
    if (done == count) return;
    for (; key < done + kLanes; ++key) {
      for (int row = 0; row < Height; ++row) waiting.at(row, key) = Floats{};
    }
    waiting.finish(done, logits);
  }

  /// One group's part of each of a tile's values.
  template <int Bits>
  struct ValueGroup {
    const TileCodes& tile;
    std::int64_t grid_offset;

    ATTN_DETAIL_INLINE CodesOnGrid<Bits> operator[](std::int64_t key) const {
      return {{tile.value(key)}, tile.value(key) + grid_offset};
    }
  };

  template <int Bits, int Height>
  [[gnu::noinline]] static void gather_group(const float* weights, const TileCodes& tile, int count, int dim,
                                             int nth, const float* shrink, float* sums, Lookahead& ahead) {
    Lookahead local = ahead;
    const ValueGroup<Bits> values{tile, tile.coding.grid_offset(dim, nth)};
    for (int c = nth * tile.coding.group; c < std::min(dim, (nth + 1) * tile.coding.group);
         c += kValueChannels)
      gather_block<Height, kValueVectors>(weights, values, count, c, dim, shrink, sums, local);
    ahead = local;
  }

  template <class T, int Bits, int Height = kStrips>
  static void gather_codes(const float* weights, int rows, const TileCodes& tile, int count, int dim,
                           const float* shrink, float* sums) {
    if constexpr (Height > 1) {
      if (rows < Height)
        return gather_codes<T, Bits, Height - 1>(weights, rows, tile, count, dim, shrink, sums);
    }
    const int passes = dim / kValueChannels;
#if defined(ATTN_DETAIL_WORDS)
    if constexpr (std::same_as<T, bf16>) {
      using FixedPoint = FixedPointWeights<Bits, Height>;
      FixedPoint whole;
      static_assert(FixedPoint::kChannels == kValueChannels, "both products take the same channels");
      Lookahead ahead = tile.keys_ahead(std::max(1, passes / FixedPoint::kKeysPerStep));
      for (int nth = 0; nth < tile.coding.groups(dim); ++nth) {
        if (whole.round(weights, tile, count, tile.coding.grid_offset(dim, nth))) {
          whole.gather(tile, count, dim, nth, shrink, sums, ahead);
        } else {
          gather_group<Bits, Height>(weights, tile, count, dim, nth, shrink, sums, ahead);
        }
      }
      return;
    }
#endif
    Lookahead ahead = tile.keys_ahead(passes);
    for (int nth = 0; nth < tile.coding.groups(dim); ++nth)
      gather_group<Bits, Height>(weights, tile, count, dim, nth, shrink, sums, ahead);
  }
};

}  // namespace ATTN_DETAIL_BUILD
}  // namespace attn::detail::cpu
