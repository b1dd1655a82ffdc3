#pragma once

#include <algorithm>
#include <cstdint>

#include "attn/cache/counts.hpp"
#include "attn/cache/selection.hpp"
#include "attn/cache/source.hpp"
#include "attn/core/error.hpp"
#include "attn/core/transfer.hpp"
#include "attn/ops/checks.hpp"

namespace attn::detail {

template <class Space>
void check_head(const char* operation, std::int64_t batch, std::int64_t kv_head, const Counts<Space>& held) {
  if (batch < 0 || batch >= held.batch() || kv_head < 0 || kv_head >= held.kv_heads()) {
    fail<ArgumentError>(operation, ": batch is ", batch, " and kv_head is ", kv_head,
                        "; expected them within the cache's ", Shape{held.batch(), held.kv_heads()});
  }
}

/// Throws unless a later append is shaped as the first was.
inline void check_alike(const Shape& k, bool has_values, std::int64_t value_dim, const SourceShape& held,
                        bool holds_values) {
  check_shape("append", "k", k, {held.batch, held.kv_heads, k[2], held.dim});
  if (has_values != holds_values) {
    fail<ArgumentError>("append: v is ", has_values ? "a tensor" : "ValuesInKeys", "; expected ",
                        has_values ? "ValuesInKeys" : "a tensor", ", as at the cache's first append");
  }
  check_shape("append", "v", {k[0], k[1], k[2], value_dim}, {k[0], k[1], k[2], held.value_dim});
}

template <class B, class Space>
Selection<Space> even_selection(const B& backend, View<const std::int32_t, Space> indices,
                                const SourceShape& held) {
  check_shape("keep", "indices", indices.shape(), {held.batch, held.kv_heads, indices.extent(2)});
  Selection<Space> even{cast<std::int32_t>(backend, indices),
                        Tensor<std::int32_t>({held.batch, held.kv_heads})};
  std::fill(even.counts.begin(), even.counts.end(), static_cast<std::int32_t>(indices.extent(2)));
  return even;
}

template <class B, class Space>
void check_selection(const B& backend, const Selection<Space>& selection, const SourceShape& shape,
                     const Counts<Space>& held) {
  const std::int64_t most = selection.indices.extent(2);
  check_shape("keep", "indices", selection.indices.shape(), {shape.batch, shape.kv_heads, most});
  check_shape("keep", "counts", selection.counts.shape(), {shape.batch, shape.kv_heads});
  const Tensor<std::int32_t> indices = to_host(backend, selection.indices);
  for (std::int64_t head = 0; head < held.heads(); ++head) {
    const std::int32_t count = selection.counts.data()[head];
    if (count < 0 || count > most)
      fail<ArgumentError>("keep: counts holds ", count, "; expected 0 to the ", most, " indices of a head");
    const std::int32_t* const row = indices.data() + head * most;
    for (std::int32_t place = 0; place < count; ++place) {
      if (row[place] <= (place == 0 ? -1 : row[place - 1]) || row[place] >= held[head]) {
        fail<ArgumentError>("keep: indices holds ", row[place], " at place ", place,
                            "; expected rising indices below the head's ", held[head], " tokens");
      }
    }
  }
}

/// A source's rows as plain [batch, kv_heads, keys, dim] views.
template <class T, class Space>
Placed<const T, Space> checked_even_rows(const char* name, const CacheSource<T, Space>& source) {
  const Slots<Space>& slots = source.rows.slots;
  if (source.counts.table.given() || slots.table.given() || slots.starts.table.given()) {
    fail<ArgumentError>(name, ": the cache is ragged or not dense, so no view can show it; expected copy_",
                        name, "(backend)");
  }
  return {source.rows.keys.slice(2, 0, source.extents.keys),
          source.rows.values.slice(2, 0, source.extents.keys)};
}

}  // namespace attn::detail
