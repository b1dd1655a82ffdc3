#pragma once

#include <concepts>
#include <cstdint>
#include <optional>

#include "attn/core/element.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/source.hpp"
#include "attn/core/view.hpp"

// What kernels read of a cache. Layouts differ at run time, so one compiled kernel serves them all.

namespace attn::detail {

/// A number for each KV head: `added`, plus its entry in a table, [batch, kv_heads], if there is one.
template <class Space>
struct PerHead {
  View<const std::int32_t, Space> table = {};
  std::int32_t added = 0;

  ATTN_HD std::int32_t operator()(Head head) const {
    return table.given() ? added + *table.at(head.batch, head.kv_head) : added;
  }
};

struct Slot {
  std::int32_t page;
  std::int32_t row;
};

/// Says where a head's tokens lie: in the pages that a table lists, or else in a run of rows of the page that
/// has its sequence's number.
template <class Space>
struct Slots {
  View<const std::int32_t, Space> table = {};  ///< [batch, kv_heads, pages]
  std::int32_t page_size = 0;
  std::int32_t pages_per_sequence = 0;  ///< if each sequence numbers its own pages from 0
  PerHead<Space> starts = {};           ///< the first row of each run

  ATTN_HD Slot operator()(Head head, std::int32_t index) const {
    if (!table.given()) return {head.batch, starts(head) + index};
    return {head.batch * pages_per_sequence + *table.at(head.batch, head.kv_head, index / page_size),
            index % page_size};
  }
};

/// Rows of keys and of values, each [pages, kv_heads, rows, width] with any strides, and the way to them.
template <class E, class Space>
struct Placed {
  View<E, Space> keys = {};
  View<E, Space> values = {};
  Slots<Space> slots = {};

  ATTN_HD E* key(Head head, std::int32_t index) const { return row_in(keys, head, index); }
  ATTN_HD E* value(Head head, std::int32_t index) const { return row_in(values, head, index); }

  Placed<const E, Space> read_only() const { return {keys, values, slots}; }

 private:
  ATTN_HD E* row_in(const View<E, Space>& rows, Head head, std::int32_t index) const {
    const Slot slot = slots(head, index);
    return rows.at(slot.page, head.kv_head, slot.row);
  }
};

/// Which tokens a cache holds, however it stores them.
template <class Space>
struct HeldTokens {
  SourceShape extents;
  PerHead<Space> counts = {};
  Positions<Space> positions = {};  ///< by index, rising
  PerHead<Space> ends = {};         ///< the position of each sequence's next token
  KeyEncoding encoding = {};

  /// If given, [batch, kv_heads, keys] and rising: the only stored tokens that are read. All of the above
  /// then describe those alone.
  View<const std::int32_t, Space> picks = {};

  SourceShape shape() const { return extents; }
  ATTN_HD std::int32_t count(Head head) const { return counts(head); }
  ATTN_HD std::int32_t end_position(Head head) const { return ends(head); }

  ATTN_HD std::int32_t position(Head head, std::int32_t index) const {
    return positions(head.batch, head.kv_head, index);
  }

  /// A cache is in time order, so the ends are the bounds.
  ATTN_HD Range position_range(Head head, Range indices) const {
    return {position(head, indices.min), position(head, indices.max)};
  }

  /// A token's rank among those stored.
  ATTN_HD std::int32_t stored_index(Head head, std::int32_t index) const {
    return picks.given() ? *picks.at(head.batch, head.kv_head, index) : index;
  }

  /// A sequence's length, if the host can read it.
  std::optional<std::int64_t> length(std::int32_t batch) const {
    if (ends.table.given() && !std::same_as<Space, Host>) return {};
    return ends({batch, 0});
  }
};

/// The tile source of every cache that stores its rows as they came.
template <class T, class MemorySpace>
struct CacheSource : HeldTokens<MemorySpace> {
  using Value = T;
  using Space = MemorySpace;

  Placed<const T, Space> rows;

  ATTN_HD Real<T> key(Head head, std::int32_t index, std::int32_t channel) const {
    return convert<Real<T>>(rows.key(head, this->stored_index(head, index))[channel * rows.keys.stride(3)]);
  }

  ATTN_HD Real<T> value(Head head, std::int32_t index, std::int32_t channel) const {
    return convert<Real<T>>(
        rows.value(head, this->stored_index(head, index))[channel * rows.values.stride(3)]);
  }

  ATTN_HD const T* key_row(Head head, std::int32_t index) const {
    return rows.keys.stride(3) == 1 ? rows.key(head, this->stored_index(head, index)) : nullptr;
  }

  ATTN_HD const T* value_row(Head head, std::int32_t index) const {
    return rows.values.stride(3) == 1 ? rows.value(head, this->stored_index(head, index)) : nullptr;
  }

  ATTN_HD std::int64_t key_row_stride() const { return is_even() ? rows.keys.stride(2) : 0; }
  ATTN_HD std::int64_t value_row_stride() const { return is_even() ? rows.values.stride(2) : 0; }

 private:
  ATTN_HD bool is_even() const { return !rows.slots.table.given() && !this->picks.given(); }
};

/// A source of these tokens in these rows. Absent values are the keys' last channels.
template <class T, class Space>
CacheSource<T, Space> source_over(const HeldTokens<Space>& held, Placed<const T, Space> rows) {
  if (!rows.values.given()) {
    rows.values = rows.keys.slice(3, held.extents.dim - held.extents.value_dim, held.extents.value_dim);
  }
  return {held, rows};
}

/// The same tokens as a source has, in copies of their rows: [batch, kv_heads, keys, dim].
template <class T, class Space>
CacheSource<T, Space> source_over_copies(HeldTokens<Space> held, View<const T, Space> keys,
                                         View<const T, Space> values) {
  held.picks = {};
  held.extents = {keys.extent(0), keys.extent(1), keys.extent(2), keys.extent(3), values.extent(3)};
  return {held, {keys, values}};
}

}  // namespace attn::detail
