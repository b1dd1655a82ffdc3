#pragma once

#include <cmath>
#include <cstdint>

#include "attn/core/error.hpp"

namespace attn {

namespace position {

/// One of RoPE's pairs, as a scaling sees it.
struct RopePair {
  std::int32_t index = 0;  ///< 0 is the fastest
  std::int32_t dim = 0;    ///< twice the number of pairs
  double base = 0;
  double frequency = 0;  ///< base^(-2 index / dim)
};

}  // namespace position

namespace detail {

inline void check_factor(const char* scaling, double factor) {
  if (!(factor >= 1) || !std::isfinite(factor)) {
    fail<ArgumentError>("position::", scaling, ": factor is ", factor,
                        "; expected a finite number, 1 or more");
  }
}

inline void check_trained_length(const char* scaling, std::int64_t length) {
  if (length < 1)
    fail<ArgumentError>("position::", scaling, ": trained_length is ", length, "; expected 1 or more");
}

}  // namespace detail
}  // namespace attn
