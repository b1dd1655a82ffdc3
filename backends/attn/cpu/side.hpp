#pragma once

#include <cstdint>

#include "attn/core/macros.hpp"
#include "attn/core/source.hpp"
#include "attn/cpu/build.hpp"
#include "attn/cpu/decode.hpp"
#include "attn/cpu/placed.hpp"
#include "attn/cpu/rows.hpp"

namespace attn::detail::cpu {
inline namespace ATTN_DETAIL_BUILD {

/// Calls `take(i, key, value)` for `count` of a cache's tokens from `first`. False if some are codes, or
/// their channels lie apart.
template <PlacedSource Source, class Take>
ATTN_DETAIL_INLINE bool for_each_plain_token(const Source& source, Head head, std::int32_t first, int count,
                                             const Take& take) {
  const auto& rows = source.rows;
  if (rows.keys.stride(3) != 1 || (rows.values.given() && rows.values.stride(3) != 1) ||
      is_coded(source, head, first))
    return false;
  for_each_placed_token(source, rows, coded_count(source, head), head, first, count, take);
  return true;
}

/// Reads keys, or values, from a tile source in whichever way it offers.
template <class Source, bool Keys>
struct Side {
  using T = typename Source::Value;

  /// Calls `take(i, row)` for `count` rows from `first`. False if they cannot all be read in place.
  template <class Take>
  ATTN_DETAIL_INLINE static bool for_each_row(const Source& source, Head head, std::int32_t first, int count,
                                              const Take& take) {
    if constexpr (PlacedSource<Source>) {
      return for_each_plain_token(source, head, first, count, [&take](int i, const T* key, const T* value) {
        take(i, Keys ? key : value);
      });
    } else {
      return for_each_asked_row(source, head, first, count, take);
    }
  }

  /// True if each of a head's rows, if it can be read in place, starts `dim` elements after the last.
  static bool lies_end_to_end(const Source& source, int dim) {
    if constexpr (PlacedSource<Source>) {
      const auto& rows = source.rows;
      return !rows.slots.table.given() && !source.picks.given() &&
             (Keys || !rows.values.given() ? rows.keys : rows.values).stride(2) == dim;
    } else {
      return row_stride_of<Keys>(source) == dim;
    }
  }

  static void copy(const Source& source, Head head, std::int32_t index, int dim, float* to) {
    if constexpr (CodedSource<Source>) {
      if (dim > 0 && is_coded(source, head, index)) return decode_row<Keys>(source, head, index, to);
    }
    if (const T* const from = row_of<Keys>(source, head, index)) return widen(from, 1, dim, to);
    for (std::int32_t c = 0; c < dim; ++c)
      to[c] = Keys ? source.key(head, index, c) : source.value(head, index, c);
  }

 private:
  template <class Take>
  ATTN_DETAIL_INLINE static bool for_each_asked_row(const Source& source, Head head, std::int32_t first,
                                                    int count, const Take& take) {
    if (const std::int64_t stride = row_stride_of<Keys>(source)) {
      const T* const start = row_of<Keys>(source, head, first);
      if (start == nullptr) return false;
      for (int i = 0; i < count; ++i) take(i, start + i * stride);
      return true;
    }
    for (int i = 0; i < count; ++i) {
      const T* const at = row_of<Keys>(source, head, first + i);
      if (at == nullptr) return false;
      take(i, at);
    }
    return true;
  }
};

}  // namespace ATTN_DETAIL_BUILD
}  // namespace attn::detail::cpu
