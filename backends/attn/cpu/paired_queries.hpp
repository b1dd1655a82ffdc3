#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

#include "attn/core/scratch.hpp"
#include "attn/core/shape.hpp"
#include "attn/cpu/build.hpp"
#include "attn/cpu/paired.hpp"

namespace attn::detail::cpu {
inline namespace ATTN_DETAIL_BUILD {

/// A block's queries as pairs of channels, [panel][channel / 2][row], and the first product on them.
///
/// They take only the scale's power of two, which leaves them bf16, and the logits take the rest. That is
/// from 1 to 2, so a sum overflows only if its logit does.
class PairedQueries {
  static constexpr int kRows = Paired::kRows;

 public:
  PairedQueries(int panels, int dim, double scale, Arena& arena)
      : dim_(dim),
        depth_((dim + 1) / 2),
        pairs_(arena.take<std::uint32_t>(std::int64_t{panels} * depth_ * kRows)),
        fits_(arena.take<bool>(panels)),
        power_(static_cast<float>(scale)) {
    if (!std::isnormal(power_)) return;
    constexpr std::uint32_t kSignAndExponent = 0xFF800000;
    const float whole = power_;
    power_ = std::bit_cast<float>(std::bit_cast<std::uint32_t>(whole) & kSignAndExponent);
    rest_ = whole / power_;
  }

  /// What the queries are multiplied by as they are packed.
  float scale() const { return power_; }

  /// Takes a panel as `Wide` has packed it.
  [[gnu::noinline]] void take(int panel, const float* packed) {
    std::uint32_t* to = pairs_ + std::int64_t{panel} * depth_ * kRows;
    Bits misfits{};
    for (int c = 0; c < dim_; c += 2, packed += 2 * kRows, to += kRows) {
      for (int row = 0; row < kRows; row += kLanes) {
        const Bits first = load_as<Bits>(packed + row);
        const Bits second = c + 1 < dim_ ? load_as<Bits>(packed + kRows + row) : Bits{};
        misfits |= misfit(first) | misfit(second);
        store(to + row, pair_up(first, second));
      }
    }
    fits_[panel] = !any_lane(misfits);
  }

  /// Writes a panel's logits, from `packed` in fp32 where pairs would not do.
  template <class Tile>
  void dot(int panel, const float* packed, int strips, Tile& tile, int count, float* logits) const {
    if (const bf16* const* const keys = fits_[panel] ? tile.paired_keys() : nullptr)
      return Paired::pair_dot(pairs_ + std::int64_t{panel} * depth_ * kRows, keys, count, depth_, rest_,
                              logits, tile.ahead());
    Wide::dot(packed, strips, tile.keys(), count, dim_, logits, tile.ahead());
    for (int i = 0; i < count * kRows; i += kLanes)
      store(logits + i, flag_overflow(load(logits + i) * rest_));
  }

 private:
  /// Not zero for a number that is not bf16, is subnormal, or is so large that a subnormal key would count:
  /// below 2^60, flushing the key moves a product by less than 2^-66. Infinity and NaN give NaN either way.
  static Bits misfit(Bits bits) {
    constexpr std::uint32_t kNormal = 1U << 23U;
    constexpr std::uint32_t kLarge = (127 + 60) * kNormal;
    constexpr std::uint32_t kInfinite = 255 * kNormal;
    const Bits size = bits & 0x7FFFFFFFU;
    const Bits fault = size - kNormal >= kLarge - kNormal ? size : size & ~kHighHalf;
    return size < kInfinite ? fault : Bits{};
  }

  int dim_;
  int depth_;
  std::uint32_t* pairs_;
  bool* fits_;
  float power_;
  float rest_ = 1;
};

}  // namespace ATTN_DETAIL_BUILD
}  // namespace attn::detail::cpu
