#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>

#include "attn/core/codes.hpp"
#include "attn/core/macros.hpp"
#include "attn/cpu/build.hpp"
#include "attn/cpu/lookahead.hpp"
#include "attn/cpu/simd.hpp"
#include "attn/cpu/tile_codes.hpp"
#include "attn/cpu/words.hpp"

#if defined(ATTN_DETAIL_WORDS)

namespace attn::detail::cpu {
inline namespace ATTN_DETAIL_BUILD {

/// The product of `Height` rows of weights with one group of channels of a tile's coded values, in integers,
/// where one instruction does twice the products of a float one and the codes need no conversion.
///
/// Formula: sum w * value = sum (w * scale) * code + sum w * minimum. The second sum stays in float. In the
/// first, w * scale is rounded to 15 bits of the row's largest, and what that loses goes to the middle code.
/// The error is within the accuracy rule for bf16 results, and for those alone.
template <int Bits, int Height>
class FixedPointWeights {
 public:
  static constexpr int kChannels = 2 * kLanes;
  static constexpr int kKeysPerStep =
      32 / kLanes;  ///< of the look-ahead, which then takes a line of INT8 codes

  /// `weights` has zeros from `count` up to a whole vector. False if they are too small for their unit to be
  /// a float, or if so many round the same way that the errors would add up.
  bool round(const float* weights, const TileCodes& tile, int count, std::int64_t grid_offset) {
    float scaled[Height][kMostTileKeys];
    Floats most[4] = {};
    Floats exact[4] = {};
    Floats bases[4] = {};
    for (std::int64_t key = 0; key < count; key += kLanes) {
      const Floats first = load_float_pairs([&](int i) { return tile.value(key + i); }, grid_offset);
      const Floats second = load_float_pairs([&](int i) { return tile.value(key + 2 + i); }, grid_offset);
      const Floats scales = shuffle<alternate_lane<0>>(first, second);
      const Floats minima = shuffle<alternate_lane<1>>(first, second);
      ATTN_DETAIL_UNROLL
      for (int row = 0; row < Height; ++row) {
        const Floats weight = in_register(load(weights + row * kMostTileKeys + key));
        const Floats product = in_register(weight * scales);
        store(scaled[row] + key, product);
        most[row] = max(product, most[row]);
        exact[row] += product;
        bases[row] = fma(weight, minima, bases[row]);
      }
    }
    const Floats largest = reduce_four<max>(most[0], most[1], most[2], most[3]);
    if (any_row((largest > 0.0F) & (largest < 0x1p-110F))) return false;
    const Floats inverse = largest > 0.0F ? kTop / largest : Floats{};
    Ints totals[4] = {};
    for (std::int64_t key = 0; key < count; key += kLanes) {
      Ints whole[4] = {};
      ATTN_DETAIL_UNROLL
      for (int row = 0; row < Height; ++row) {
        whole[row] = round_to_ints(load(scaled[row] + key) * inverse[row]);
        totals[row] += whole[row];
      }
      ATTN_DETAIL_UNROLL
      for (int row = 0; row < Height; row += 2) {
        const Words packed = pack_words(whole[row], whole[row + 1]);
        std::memcpy(pairs_[row / 2] + key, &packed, sizeof packed);
      }
    }
    const auto real = [&totals](int row) { return __builtin_convertvector(totals[row], Floats); };
    const Floats units = largest * (1 / kTop);
    store(units_, units);
    const Floats lost = reduce_four<add>(exact[0], exact[1], exact[2], exact[3]) -
                        units * reduce_four<add>(real(0), real(1), real(2), real(3));
    store(offsets_, fma(lost, splat(kMiddle), reduce_four<add>(bases[0], bases[1], bases[2], bases[3])));
    return !any_row(max(lost, -lost) > units * kMostLost);
  }

  /// sums = sums * shrink + weights . values, for the `nth` group of channels.
  [[gnu::noinline]] void gather(const TileCodes& tile, int count, int dim, int nth, const float* shrink,
                                float* sums, Lookahead& ahead) const {
    Lookahead local = ahead;
    for (int c = nth * tile.coding.group; c < std::min(dim, (nth + 1) * tile.coding.group); c += kChannels)
      gather_block(tile, count, c, dim, shrink, sums, local);
    ahead = local;
  }

 private:
  static constexpr float kTop = 32767;
  static constexpr float kMiddle = 1 << (Bits - 1);

  /// In units, over a tile. Chance gives about 3, and the 48 that are possible would break the accuracy rule.
  static constexpr float kMostLost = 12;

  static bool any_row(Ints lanes) { return (lanes[0] | lanes[1] | lanes[2] | lanes[3]) != 0; }

  ATTN_DETAIL_INLINE void gather_block(const TileCodes& tile, int count, int first, int dim,
                                       const float* shrink, float* out, Lookahead& ahead) const {
    Ints sums[2 * Height];
    ATTN_DETAIL_UNROLL
    for (int n = 0; n < 2 * Height; ++n) sums[n] = Ints{};
    const std::int64_t offset = first * Bits / 8;
    for (std::int64_t key = 0; key < count; key += kLanes) {
      ATTN_DETAIL_UNROLL
      for (int pair = 0; pair < kLanes / 2; ++pair) {
        if (2 * pair % kKeysPerStep == 0) ahead.step<1>();
        Words codes[2];
        interleave_codes<Bits>(tile.value(key + 2 * pair) + offset, tile.value(key + 2 * pair + 1) + offset,
                               codes);
        ATTN_DETAIL_UNROLL
        for (int n = 0; n < 2 * Height; ++n) {
          const Words weights = words_of(pairs_[n / 4][key + lane_of_pair(n / 2, pair)] - Ints{});
          sums[n] = in_register(dot_words(weights, codes[n % 2], sums[n]));
        }
      }
    }
    ATTN_DETAIL_UNROLL
    for (int row = 0; row < Height; ++row) {
      const auto real = [&](Ints sum) {
        return fma(__builtin_convertvector(sum, Floats), splat(units_[row]), splat(offsets_[row]));
      };
      const Floats a = real(sums[2 * row]);
      const Floats b = real(sums[2 * row + 1]);
      float* const at = out + std::int64_t{row} * dim + first;
      store(at, fma(load(at), splat(shrink[row]), shuffle<lane_of_channel<Bits, 0>>(a, b)));
      store(at + kLanes,
            fma(load(at + kLanes), splat(shrink[row]), shuffle<lane_of_channel<Bits, kLanes>>(a, b)));
    }
  }

  /// Where packing two rows' vectors leaves one row's weights for a pair of keys.
  static constexpr int lane_of_pair(int row, int pair) { return pair / 2 * 4 + row % 2 * 2 + pair % 2; }

  std::int32_t pairs_[(Height + 1) / 2][kMostTileKeys];
  float units_[kLanes];
  float offsets_[kLanes];
};

}  // namespace ATTN_DETAIL_BUILD
}  // namespace attn::detail::cpu

#endif
