#pragma once

#include <cstdint>
#include <cstring>

#include "attn/core/macros.hpp"
#include "attn/core/shape.hpp"

// How a quantised cache lays out its bytes, for the cache that writes them and the kernels that read them.
//
// A key is a row of codes. The keys of one block of positions share a row of floats: a scale for each
// channel, then a minimum for each. A value is a row of codes, then a `Grid` for each group of its channels.

namespace attn::detail {

/// The evenly spaced numbers that one group's codes stand for.
struct Grid {
  float scale;
  float minimum;

  ATTN_HD float operator()(int code) const { return minimum + static_cast<float>(code) * scale; }
};

struct Coding {
  std::int32_t bits = 8;    ///< 8, or 4 with the even channel in the low half of a byte
  std::int32_t group = 32;  ///< positions in a block of keys, and channels in a group of a value

  ATTN_HD int top_code() const { return (1 << bits) - 1; }
  ATTN_HD std::int64_t code_bytes(std::int64_t dim) const { return bits == 8 ? dim : (dim + 1) / 2; }
  ATTN_HD std::int64_t groups(std::int64_t dim) const { return ceil_div(dim, group); }

  /// Where a value's `nth` grid starts.
  ATTN_HD std::int64_t grid_offset(std::int64_t dim, std::int64_t nth) const {
    return code_bytes(dim) + nth * static_cast<std::int64_t>(sizeof(Grid));
  }

  ATTN_HD std::int64_t value_bytes(std::int64_t dim) const { return grid_offset(dim, groups(dim)); }

  ATTN_HD int code(const std::uint8_t* row, std::int32_t channel) const {
    return bits == 8 ? row[channel] : (row[channel / 2] >> (channel % 2 * 4)) & 0xF;
  }
};

/// Rows of bytes have any length, so a grid in one may be unaligned.
ATTN_HD ATTN_DETAIL_INLINE Grid read_grid(const std::uint8_t* from) {
  Grid grid;
  std::memcpy(&grid, from, sizeof grid);
  return grid;
}

ATTN_HD ATTN_DETAIL_INLINE Grid key_grid(const float* block, std::int64_t dim, std::int64_t channel) {
  return {block[channel], block[dim + channel]};
}

}  // namespace attn::detail
