#pragma once

#include <algorithm>
#include <cstdint>

#include "attn/core/macros.hpp"
#include "attn/core/source.hpp"
#include "attn/cpu/build.hpp"

// A cache's rows are found by runs that lie evenly spaced. A table lookup and a division for each row would
// be a large part of decoding.

namespace attn::detail::cpu {
inline namespace ATTN_DETAIL_BUILD {

/// The source of a cache: its `rows` lie where their `slots` say, and `picks` may name a subset of them.
template <class Source>
concept PlacedSource = HasKeyEncoding<Source> && requires(const Source& source) {
  source.rows.slots.page_size;
  source.picks.given();
};

/// Calls `take(i, key, value)` with the rows of `count` of a source's tokens from index `first`. `placed`
/// starts at stored token `skipped`. If it has no values, the keys stand in for them.
template <PlacedSource Source, class Placed, class Take>
ATTN_DETAIL_INLINE void for_each_placed_token(const Source& source, const Placed& placed,
                                              std::int32_t skipped, Head head, std::int32_t first, int count,
                                              const Take& take) {
  const auto& slots = placed.slots;
  const auto& keys = placed.keys;
  const auto& values = placed.values.given() ? placed.values : keys;
  const std::int64_t key_stride = keys.stride(2);
  const std::int64_t value_stride = values.stride(2);
  for (int i = 0; i < count;) {
    const std::int32_t stored = source.stored_index(head, first + i);
    const auto slot = slots(head, stored - skipped);
    int length = slots.table.given() ? std::min(count - i, slots.page_size - slot.row) : count - i;
    for (int n = 1; source.picks.given() && n < length; ++n) {
      if (source.stored_index(head, first + i + n) - stored != n) length = n;
    }
    const auto* key = keys.at(slot.page, head.kv_head, slot.row);
    const auto* value = values.at(slot.page, head.kv_head, slot.row);
    for (const int end = i + length; i < end; ++i, key += key_stride, value += value_stride)
      take(i, key, value);
  }
}

/// The first read of a scattered page waits for its address to be translated, which can cost a fifth of
/// decoding. Such waits overlap if they start together, so at the start of each span of tokens this touches
/// all its pages. `placed` holds the stored tokens before `held`.
template <PlacedSource Source, class Placed>
void touch_pages(const Source& source, const Placed& placed, std::int32_t held, Head head,
                 std::int32_t first) {
  constexpr int kSpan = 960;  // the usual segment, which one thread reads
  constexpr int kUsualPage = 16;
  if (!placed.slots.table.given() || first % kSpan != 0) return;
  const void* keys[kSpan / kUsualPage];
  const void* values[kSpan / kUsualPage];
  int pages = 0;
  for (const int count = std::min(kSpan, source.count(head) - first); pages * kUsualPage < count; ++pages) {
    const std::int32_t stored = source.stored_index(head, first + pages * kUsualPage);
    if (stored >= held) break;
    keys[pages] = placed.key(head, stored);
    values[pages] = placed.values.given() ? placed.value(head, stored) : keys[pages];
  }
  for (int page = 0; page < pages; ++page) __builtin_prefetch(keys[page]);
  for (int page = 0; page < pages; ++page) __builtin_prefetch(values[page]);
  asm volatile("");  // GCC drops a call that does nothing but prefetch
}

/// Fetches the positions that bound a tile.
template <PlacedSource Source>
ATTN_DETAIL_INLINE void touch_positions(const Source& source, Head head, Range indices) {
  if (!source.positions.table.given()) return;
  __builtin_prefetch(source.positions.table.at(head.batch, head.kv_head, indices.min));
  __builtin_prefetch(source.positions.table.at(head.batch, head.kv_head, indices.max));
}

}  // namespace ATTN_DETAIL_BUILD
}  // namespace attn::detail::cpu
