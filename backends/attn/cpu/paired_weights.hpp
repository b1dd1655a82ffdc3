#pragma once

#include <bit>
#include <cstdint>

#include "attn/core/macros.hpp"
#include "attn/cpu/build.hpp"
#include "attn/cpu/pair_dot.hpp"
#include "attn/cpu/wide.hpp"

namespace attn::detail::cpu {
inline namespace ATTN_DETAIL_BUILD {

/// A panel's weights for one tile, rounded to pairs: [key / 2][row].
///
/// They are rounded for the product alone. Their total is that of the exact ones, so the log-sum-exp loses
/// nothing, and the output at most 2^-8 of the sum of p |v|. That is too much in a flat row, where values
/// that cancel leave only what the small differences between weights give. Such a row also gets its
/// remainders.
class PairedWeights {
  static constexpr int kRows = Wide::kRows;
  static constexpr int kStrips = Wide::kStrips;

 public:
  PairedWeights(const float* weights, int count) : weights_(weights), count_(count) {
    Bits below_least[kStrips];  // one less than each weight's bits, so that a hidden key's wrap to the top
    for (Bits& bits : below_least) bits = ~Bits{};
    fill([&](int strip, Floats weight) {
      const Bits below = bits_of(weight) - 1;
      below_least[strip] = below < below_least[strip] ? below : below_least[strip];
      return nearest(weight);
    });
    for (int strip = 0; strip < kStrips; ++strip)
      is_flat_[strip] = below_least[strip] >= std::bit_cast<std::uint32_t>(kFlat) ? ~Bits{} : Bits{};
  }

  const std::uint32_t* pairs() const { return pairs_; }

  /// Puts what rounding took from the flat rows in place of the weights, and zeros in the other rows, whose
  /// bits then do not depend on their neighbours. False if it is all zeros.
  bool take_remainders() {
    Bits found{};
    for (const Bits& flat : is_flat_) found |= flat;
    if (!any_lane(found)) return false;
    found = Bits{};
    fill([&](int strip, Floats weight) {
      const Bits remainder =
          nearest(weight - std::bit_cast<Floats>(nearest(weight) & kHighHalf)) & is_flat_[strip];
      found |= remainder & kHighHalf;
      return remainder;
    });
    return any_lane(found);
  }

 private:
  /// A row is flat if no weight that it has is below this share of its peak: logits of about half unit
  /// spread.
  static constexpr float kFlat = 0x1p-5F;

  /// In the high half. A NaN may round to zero, but it has spoiled the total already.
  ATTN_DETAIL_INLINE static Bits nearest(Floats x) { return bits_of(x) + 0x8000U; }

  template <class Round>
  ATTN_DETAIL_INLINE void fill(const Round& round) {
    const float* from = weights_;
    std::uint32_t* to = pairs_;
    for (int left = count_; left > 0; left -= 2, from += 2 * kRows, to += kRows) {
      ATTN_DETAIL_UNROLL
      for (int strip = 0; strip < kStrips; ++strip) {
        const float* const first = from + strip * kLanes;
        store(to + strip * kLanes,
              pair_up(round(strip, load(first)), left > 1 ? round(strip, load(first + kRows)) : Bits{}));
      }
    }
  }

  Bits is_flat_[kStrips];
  std::uint32_t pairs_[Wide::kTileKeys / 2 * kRows];
  const float* weights_;
  int count_;
};

}  // namespace ATTN_DETAIL_BUILD
}  // namespace attn::detail::cpu
