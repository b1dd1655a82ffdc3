#pragma once

#include <cstdint>

#include "attn/core/bit_cast.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/view.hpp"

namespace attn::detail {

/// An integer that sorts as the float does; both zeros give the same.
ATTN_HD inline std::uint32_t sort_key(float score) {
  const auto bits = detail::bit_cast<std::uint32_t>(score == 0 ? 0.0F : score);
  return (bits >> 31U) != 0 ? ~bits : bits | 0x80000000U;
}

/// The least sort key that is kept, and how many of the oldest scores equal to it are not.
struct Cut {
  std::uint32_t key = 0;
  std::int32_t dropped_ties = 0;

  /// Settles the key's byte at `shift`. `count(digit)` is how many scores go on from its higher bytes with
  /// that one.
  template <class Count>
  ATTN_HD void refine(int shift, const Count& count) {
    std::uint32_t digit = 0;
    for (; digit < 255 && count(digit) <= dropped_ties; ++digit) dropped_ties -= count(digit);
    key |= digit << shift;
  }
};

/// A checked call of `select::top_k`. Tokens outside [begin, end) are protected.
template <class Space>
struct Ranking {
  View<const float, Space> scores;  ///< [batch, kv_heads, tokens]
  std::int32_t begin;
  std::int32_t end;
  std::int32_t kept;
  std::int32_t* indices;    ///< the result: `kept` for each head
  std::int32_t* nan_after;  ///< for each head, starts at 0; one past the index of its first NaN

  ATTN_HD std::int64_t heads() const { return scores.extent(0) * scores.extent(1); }
  ATTN_HD std::int32_t tokens() const { return static_cast<std::int32_t>(scores.extent(2)); }
  ATTN_HD const float* row(std::int64_t head) const {
    return scores.at(head / scores.extent(1), head % scores.extent(1));
  }
};

/// Says that indices come from the library's own `top_k`, so that a device need not be waited for again.
struct Trusted {};

}  // namespace attn::detail
