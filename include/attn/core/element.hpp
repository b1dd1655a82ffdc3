#pragma once

#include <concepts>
#include <cstdint>
#include <type_traits>

#include "attn/core/bit_cast.hpp"
#include "attn/core/macros.hpp"

namespace attn {

/// bfloat16, for storage: the upper half of a float. Conversion rounds to nearest, ties to even.
class bf16 {
 public:
  bf16() = default;

  ATTN_HD explicit bf16(float value) {
    const auto wide = detail::bit_cast<std::uint32_t>(value);
    const bool is_nan = (wide & 0x7FFFFFFFU) > 0x7F800000U;
    const std::uint32_t rounded = wide + 0x7FFFU + ((wide >> 16U) & 1U);
    bits_ = static_cast<std::uint16_t>((is_nan ? wide | 0x400000U : rounded) >> 16U);
  }

  ATTN_HD explicit operator float() const { return detail::bit_cast<float>(std::uint32_t{bits_} << 16U); }

 private:
  std::uint16_t bits_;
};

/// IEEE 754 binary16, for storage. Conversion rounds to nearest, ties to even.
class f16 {
 public:
  f16() = default;

  ATTN_HD explicit f16(float value) {
    const auto wide = detail::bit_cast<std::uint32_t>(value);
    const std::uint32_t magnitude = wide & 0x7FFFFFFFU;
    std::uint32_t narrow = 0;
    if (magnitude > 0x7F800000U) {
      narrow = 0x7E00U;
    } else if (magnitude >= 0x47800000U) {  // 2^16 and above
      narrow = 0x7C00U;
    } else if (magnitude >= 0x38800000U) {  // 2^-14, the least normal number
      narrow = (magnitude - kBiasGap + 0xFFFU + ((magnitude >> 13U) & 1U)) >> 13U;
    } else {
      // Floats near 0.5 are 2^-24 apart, as subnormal halves are, so the addition does the rounding.
      narrow = detail::bit_cast<std::uint32_t>(detail::bit_cast<float>(magnitude) + 0.5F) & 0x7FFU;
    }
    bits_ = static_cast<std::uint16_t>(narrow | ((wide >> 16U) & 0x8000U));
  }

  ATTN_HD explicit operator float() const {
    const std::uint32_t magnitude = bits_ & 0x7FFFU;
    std::uint32_t wide = (magnitude << 13U) + kBiasGap;
    if (magnitude >= 0x7C00U) {
      wide += kBiasGap;
    } else if (magnitude < 0x400U) {
      wide = detail::bit_cast<std::uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
    }
    return detail::bit_cast<float>(wide | ((bits_ & 0x8000U) << 16U));
  }

 private:
  static constexpr std::uint32_t kBiasGap = (127U - 15U) << 23U;
  std::uint16_t bits_;
};

/// What Q, K and V may hold. `double` runs on the reference alone.
template <class T>
concept Element =
    std::same_as<T, float> || std::same_as<T, bf16> || std::same_as<T, f16> || std::same_as<T, double>;

/// The type of sums over `T`, and of `lse` and `mass`.
template <class T>
using Real = std::conditional_t<std::same_as<std::remove_const_t<T>, double>, double, float>;

namespace detail {

/// What a matrix product may multiply `T` with.
template <class W, class T>
concept WeightFor = std::same_as<W, T> ||
    (std::same_as<T, float> && (std::same_as<W, bf16> || std::same_as<W, f16>));

/// Converts between any two element types.
template <class To, class From>
ATTN_HD ATTN_DETAIL_INLINE To convert(From value) {
  if constexpr (std::same_as<To, From> || (std::is_arithmetic_v<To> && std::is_arithmetic_v<From>)) {
    return static_cast<To>(value);
  } else {
    return static_cast<To>(static_cast<float>(value));
  }
}

}  // namespace detail
}  // namespace attn
