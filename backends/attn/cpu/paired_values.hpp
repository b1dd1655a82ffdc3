#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

#include "attn/core/element.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/scratch.hpp"
#include "attn/core/shape.hpp"
#include "attn/cpu/build.hpp"
#include "attn/cpu/pair_dot.hpp"
#include "attn/cpu/rows.hpp"
#include "attn/cpu/wide.hpp"

namespace attn::detail::cpu {
inline namespace ATTN_DETAIL_BUILD {

/// A tile's values, with those of two neighbouring keys side by side: [key / 2][channel].
///
/// A stray is a value that is not finite, or so small that the instruction would flush its product with a
/// weight. Strays are zeros here, and are added in fp32. So a hidden one changes no bit.
class PairedValues {
 public:
  PairedValues(int dim, Arena& arena)
      : dim_(dim), pairs_(arena.take<std::uint32_t>(Wide::kTileKeys / 2 * stride())) {}

  const std::uint32_t* pairs() const { return pairs_; }
  std::int64_t stride() const { return Wide::copy_stride(dim_); }
  bool are_finite() const { return are_finite_; }

  /// `rows` must last as long as the pairs are used.
  [[gnu::noinline]] void fill(const bf16* const* rows, int count) {
    rows_ = rows;
    PairHalves below_least = ~PairHalves{};  // one less than each magnitude, so that zeros wrap to the top
    PairHalves most{};
    const auto put = [&](std::uint32_t* to, Bits pairs) {
      store(to, pairs);
      const PairHalves size = std::bit_cast<PairHalves>(pairs) & kMagnitude;
      below_least = size - 1 < below_least ? size - 1 : below_least;
      most = size > most ? size : most;
    };
    const int dim = dim_;
    for (int key = 0; key < count; key += 2) {
      std::uint32_t* const to = pairs_ + key / 2 * stride();
      // An odd key out is its own partner, which weighs nothing.
      const bf16* const first = rows[key];
      const bf16* const second = rows[key + 1 < count ? key + 1 : key];
      int c = 0;
      for (; c + kLanes <= dim; c += kLanes)
        put(to + c, pair_up(bits_of(load(first + c)), bits_of(load(second + c))));
      if (c < dim) put(to + c, pair_up(tail(first + c, dim - c), tail(second + c, dim - c)));
    }
    bool has_tiny = false;
    are_finite_ = true;
    for (int half = 0; half < 2 * kLanes; ++half) {
      has_tiny |= below_least[half] < kLeast - 1;
      are_finite_ &= most[half] < kInfinite;
    }
    has_strays_ = has_tiny || !are_finite_;
    if (has_strays_) remove_strays(count);
  }

  /// Adds the strays of the first `count` keys to a panel's sums.
  void add_strays(const float* weights, int count, bool finite_only, float* sums) const {
    for (int key = 0; has_strays_ && key < count; ++key) {
      for (int c = 0; c < dim_; ++c) {
        if (!is_stray(std::bit_cast<std::uint16_t>(rows_[key][c]))) continue;
        const auto value = static_cast<float>(rows_[key][c]);
        if (finite_only && !std::isfinite(value)) continue;
        for (int row = 0; row < Wide::kRows; row += kLanes) {
          float* const at = sums + c * Wide::kRows + row;
          store(at, fma(load(weights + key * Wide::kRows + row), splat(value), load(at)));
        }
      }
    }
  }

 private:
  static constexpr std::uint16_t kMagnitude = 0x7FFF;
  static constexpr std::uint16_t kInfinite = 0x7F80;
  /// 2^-26: times the least weight, 2^-100, it is still a normal float.
  static constexpr std::uint16_t kLeast = (127 - 26) << 7;

  static bool is_stray(std::uint32_t half) {
    const std::uint32_t size = half & kMagnitude;
    return size != 0 && (size < kLeast || size >= kInfinite);
  }

  static Bits tail(const bf16* from, int count) {
    Floats wide{};
    for (int c = 0; c < count; ++c) wide[c] = static_cast<float>(from[c]);
    return bits_of(wide);
  }

  [[gnu::noinline]] void remove_strays(int count) {
    for (int key = 0; key < count; key += 2) {
      std::uint32_t* const row = pairs_ + key / 2 * stride();
      for (int c = 0; c < dim_; ++c) {
        if (is_stray(row[c])) row[c] &= kHighHalf;
        if (is_stray(row[c] >> 16U)) row[c] &= ~kHighHalf;
      }
    }
  }

  int dim_;
  std::uint32_t* pairs_;
  const bf16* const* rows_ = nullptr;
  bool has_strays_ = false;
  bool are_finite_ = true;
};

}  // namespace ATTN_DETAIL_BUILD
}  // namespace attn::detail::cpu
