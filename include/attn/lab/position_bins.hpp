#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "attn/core/error.hpp"

namespace attn::lab::detail {

/// Positions `first` to `last`, both included.
struct PositionBin {
  std::int64_t first = 0;
  std::int64_t last = 0;

  template <class T>
  std::span<const T> of(const std::vector<T>& by_position) const {
    return {by_position.data() + first, static_cast<std::size_t>(last - first + 1)};
  }
};

/// Cuts the positions that predict a token, which are all but the last, into at most `bins` runs.
inline std::vector<PositionBin> position_bins(const char* operation, std::int64_t tokens, std::int64_t bins) {
  if (bins < 1) attn::detail::fail<ArgumentError>(operation, ": bins is ", bins, "; expected 1 or more");
  const std::int64_t width = (tokens - 1) / bins + 1;
  std::vector<PositionBin> all;
  for (std::int64_t first = 0; first < tokens - 1; first += width) {
    all.push_back({first, std::min(first + width, tokens - 1) - 1});
  }
  return all;
}

}  // namespace attn::lab::detail
