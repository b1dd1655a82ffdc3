#pragma once

#include <bit>
#include <cstdint>

#include "attn/core/macros.hpp"

namespace attn::detail {

/// Divides positions by a positive number, rounding down. It multiplies and shifts, since SIMD has no integer
/// division and a GPU's is slow.
///
/// Paper: Granlund and Montgomery, "Division by Invariant Integers using Multiplication", 1994.
class PositionDivisor {
 public:
  explicit PositionDivisor(std::int32_t value)
      : value_(static_cast<std::uint32_t>(value)),
        shift_(static_cast<std::uint32_t>(std::bit_width(value_ - 1))),
        factor_(static_cast<std::uint32_t>(((std::uint64_t{1} << (31 + shift_)) + value_ - 1) / value_)) {}

  ATTN_HD std::int32_t value() const { return static_cast<std::int32_t>(value_); }

  ATTN_HD ATTN_DETAIL_INLINE std::int32_t quotient(std::int32_t position) const {
    const std::int32_t sign = position >> 31;  // floor(n / d) = ~(~n / d) for a negative n
    const std::uint32_t doubled = static_cast<std::uint32_t>(position ^ sign) << 1U;
    const auto high = static_cast<std::uint32_t>(std::uint64_t{doubled} * factor_ >> 32U);
    return static_cast<std::int32_t>(high >> shift_) ^ sign;
  }

  /// From 0 to `value() - 1`, also for a negative position.
  ATTN_HD ATTN_DETAIL_INLINE std::int32_t remainder(std::int32_t position) const {
    return static_cast<std::int32_t>(static_cast<std::uint32_t>(position) -
                                     static_cast<std::uint32_t>(quotient(position)) * value_);
  }

 private:
  std::uint32_t value_;
  std::uint32_t shift_;
  std::uint32_t factor_;
};

}  // namespace attn::detail
