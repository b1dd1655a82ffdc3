#pragma once

#include <cstdint>
#include <vector>

#include "attn/core/loop.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/tensor.hpp"
#include "attn/layer/chunk.hpp"
#include "attn/layer/joined_heads.hpp"

// The copies that a blend makes of tokens' rows, [batch, tokens, width].

namespace attn::detail {

template <class T, class Space>
struct MoveRow {
  View<const T, Space> from;
  View<T, Space> to;
  View<const std::int32_t, Space> table;  ///< [batch, rows]
  std::int32_t first;                     ///< the entry that stands for row 0
  bool scatters;

  ATTN_HD void operator()(std::int64_t row, Lane lane) const {
    const Place at = place_of(row, 1, table.extent(1));
    const std::int32_t listed = *table.at(at.batch, at.token) - first;
    const T* const in = from.at(at.batch, scatters ? at.token : listed);
    T* const out = to.at(at.batch, scatters ? listed : at.token);
    for (std::int64_t c = lane.first; c < to.extent(2); c += lane.step) out[c] = in[c * from.stride(2)];
  }
};

template <class B, class T, class Space>
Tensor<T, Space> gather_rows(const B& backend, View<const T, Space> from,
                             View<const std::int32_t, Space> rows) {
  auto picked = unfilled<T>(backend, {rows.extent(0), rows.extent(1), from.extent(2)});
  for_each_row(backend, rows.size(), from.extent(2), MoveRow<T, Space>{from, picked, rows, 0, false});
  return picked;
}

/// The last `count` rows of `from`, after as many of zeros as make `rows` in all.
template <class B, class T, class Space>
Tensor<T, Space> last_rows(const B& backend, View<const T, Space> from, std::int64_t count,
                           std::int64_t rows) {
  auto last = zeros<T>(backend, {from.extent(0), rows, from.extent(2)});
  copy(backend, from.slice(1, from.extent(1) - count, count), last.view().slice(1, rows - count, count));
  return last;
}

/// Writes each token of `from` at its position in `to`, whose first token stands at `first`.
template <class B, class T, class Space>
void scatter_keys(const B& backend, const JoinedKeys<T, Space>& from,
                  View<const std::int32_t, Space> positions, std::int32_t first, JoinedKeys<T, Space>& to) {
  const auto scatter = [&](const Tensor<T, Space>& some, Tensor<T, Space>& all) {
    for_each_row(backend, positions.size(), all.extent(2),
                 MoveRow<T, Space>{some, all, positions, first, true});
  };
  scatter(from.keys, to.keys);
  if (to.values.given()) scatter(from.values, to.values);
}

/// The chunks end to end, with room for `tokens` in all. `like` gives the other sizes.
template <class B, class T, class Space>
JoinedKeys<T, Space> joined_chunks(const B& backend, const std::vector<const ChunkKv<T, Space>*>& chunks,
                                   const JoinedKeys<T, Space>& like, std::int64_t tokens) {
  const auto join_side = [&](const Tensor<T, Space>& sized, auto side) {
    if (!sized.given()) return Tensor<T, Space>();
    auto all = unfilled<T>(backend, {sized.extent(0), tokens, sized.extent(2)});
    std::int64_t first = 0;
    for (const ChunkKv<T, Space>* const chunk : chunks) {
      copy(backend, (chunk->*side).view(),
           by_head(all, chunk->keys.extent(1)).slice(2, first, chunk->tokens()));
      first += chunk->tokens();
    }
    return all;
  };
  return {join_side(like.keys, &ChunkKv<T, Space>::keys), join_side(like.values, &ChunkKv<T, Space>::values)};
}

}  // namespace attn::detail
