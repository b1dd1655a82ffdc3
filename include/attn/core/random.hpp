#pragma once

#include <concepts>
#include <cstdint>

#include "attn/core/macros.hpp"

namespace attn::detail {

/// Folds one more number into a `hash`.
ATTN_HD constexpr std::uint64_t hash_on(std::uint64_t state, std::uint64_t value) {
  state += value + 0x9E3779B97F4A7C15U;
  state = (state ^ (state >> 30U)) * 0xBF58476D1CE4E5B9U;
  state = (state ^ (state >> 27U)) * 0x94D049BB133111EBU;
  return state ^ (state >> 31U);
}

/// Folds its arguments through SplitMix64's mixer. Having no state, it draws the same numbers on every
/// backend and in any order.
template <std::integral... Counter>
ATTN_HD constexpr std::uint64_t hash(Counter... counter) {
  std::uint64_t state = 0;
  ((state = hash_on(state, static_cast<std::uint64_t>(counter))), ...);
  return state;
}

/// A number in [0, 1) that depends on the arguments alone.
template <std::integral... Counter>
ATTN_HD constexpr float uniform(Counter... counter) {
  return static_cast<float>(hash(counter...) >> 40U) * 0x1p-24F;
}

}  // namespace attn::detail
