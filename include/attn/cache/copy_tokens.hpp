#pragma once

#include <cstdint>

#include "attn/cache/counts.hpp"
#include "attn/cache/source.hpp"
#include "attn/core/loop.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/tensor.hpp"

namespace attn::detail {

template <class E, class Space>
struct CopyToken {
  Placed<const E, Space> from;
  Placed<E, Space> to;
  PerHead<Space> counts;
  View<const std::int32_t, Space> indices;
  PerHead<Space> first;
  std::int64_t kv_heads;
  std::int64_t most;

  ATTN_HD ATTN_DETAIL_INLINE void operator()(std::int64_t row, Lane lane) const {
    const Place at = place_of(row, kv_heads, most);
    const Head head{at.batch, at.head};
    if (at.token >= counts(head)) return;
    const std::int32_t taken = indices.given() ? *indices.at(at.batch, at.head, at.token) : at.token;
    const std::int32_t put = first(head) + at.token;
    copy_row(from.key(head, taken), from.keys.stride(3), to.key(head, put), to.keys.extent(3), lane);
    if (!to.values.given()) return;
    copy_row(from.value(head, taken), from.values.stride(3), to.value(head, put), to.values.extent(3), lane);
  }

  ATTN_HD static void copy_row(const E* in, std::int64_t stride, E* out, std::int64_t width, Lane lane) {
#if !defined(__CUDA_ARCH__)
    if (Space::kRowLanes == 1 && stride == 1)
      return Host::copy(out, in, static_cast<std::size_t>(width) * sizeof(E));
#endif
    for (std::int64_t c = lane.first; c < width; c += lane.step) out[c] = in[c * stride];
  }
};

/// Copies each head's first `counts` tokens, or as many at `indices`, to its tokens from `first` on. The two
/// must not overlap, and the rows of `to` must be contiguous.
template <class B, class E, class Space>
void copy_tokens(const B& backend, const Placed<const E, Space>& from, const Placed<E, Space>& to,
                 const Counts<Space>& counts, View<const std::int32_t, Space> indices = {},
                 PerHead<Space> first = {}) {
  for_each_row(
      backend, counts.heads() * counts.most(), to.keys.extent(3) + to.values.extent(3),
      CopyToken<E, Space>{from, to, counts.view(), indices, first, counts.kv_heads(), counts.most()});
}

template <class Source>
struct ReadToken {
  using T = typename Source::Value;

  Source source;
  View<T, typename Source::Space> to;
  bool reads_values;

  ATTN_HD void operator()(std::int64_t row, Lane lane) const {
    const Place at = place_of(row, to.extent(1), to.extent(2));
    const Head head{at.batch, at.head};
    T* const out = to.at(at.batch, at.head, at.token);
    const bool is_held = at.token < source.count(head);
    const T* const stored = is_held ? stored_row(head, at.token) : nullptr;
    for (std::int32_t c = lane.first; c < to.extent(3); c += lane.step) {
      out[c] = stored != nullptr ? stored[c] : convert<T>(is_held ? element(head, at.token, c) : 0);
    }
  }

  ATTN_HD const T* stored_row([[maybe_unused]] Head head, [[maybe_unused]] std::int32_t index) const {
    if constexpr (requires { source.key_row(head, index), source.value_row(head, index); }) {
      return reads_values ? source.value_row(head, index) : source.key_row(head, index);
    } else {
      return nullptr;
    }
  }

  ATTN_HD Real<T> element(Head head, std::int32_t index, std::int32_t channel) const {
    return reads_values ? source.value(head, index, channel) : source.key(head, index, channel);
  }
};

template <class B, class Source>
auto copy_side(const B& backend, const Source& source, bool values) {
  const SourceShape held = source.shape();
  const std::int64_t width = values ? held.value_dim : held.dim;
  auto rows = unfilled<typename Source::Value>(backend, {held.batch, held.kv_heads, held.keys, width});
  for_each_row(backend, held.batch * held.kv_heads * held.keys, width,
               ReadToken<Source>{source, rows.view(), values});
  return rows;
}

/// Any source's keys, and below its values, as [batch, kv_heads, keys, dim]. Short heads end in zeros.
template <class B, TileSource Source>
auto copy_keys(const B& backend, const Source& source) {
  return copy_side(backend, source, false);
}

template <class B, TileSource Source>
auto copy_values(const B& backend, const Source& source) {
  return copy_side(backend, source, true);
}

}  // namespace attn::detail
