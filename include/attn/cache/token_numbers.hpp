#pragma once

#include <cstdint>

#include "attn/cache/counts.hpp"
#include "attn/cache/source.hpp"
#include "attn/cache/storage.hpp"
#include "attn/core/loop.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/source.hpp"

// Tables of one number a token, [batch, kv_heads, tokens], in which short heads end in zeros.

namespace attn::detail {

/// A row of work: long enough to pay for finding its head, and short enough to fill a device.
inline constexpr std::int64_t kTokensPerRow = 256;

template <class Body>
struct TokensOfRow {
  Body body;
  std::int64_t kv_heads;
  std::int64_t tokens;

  ATTN_HD void operator()(std::int64_t row, Lane lane) const {
    const Place at = place_of(row, kv_heads, (tokens + kTokensPerRow - 1) / kTokensPerRow);
    const std::int64_t first = at.token * kTokensPerRow;
    const std::int64_t end = smaller(first + kTokensPerRow, tokens);
    const Body own = body;  // a copy, which no store can change
    for (std::int64_t token = first + lane.first; token < end; token += lane.step)
      own(Head{at.batch, at.head}, static_cast<std::int32_t>(token));
  }
};

/// Calls `body(head, index)` for each of [batch, kv_heads, tokens].
template <class B, class Body>
void for_each_token(const B& backend, const Shape& shape, const Body& body) {
  for_each_row(backend, shape[0] * shape[1] * ceil_div(shape[2], kTokensPerRow), kTokensPerRow,
               TokensOfRow<Body>{body, shape[1], shape[2]});
}

/// Numbers the tokens that follow those held.
template <class Space>
struct PlaceToken {
  View<std::int32_t, Space> to;
  PerHead<Space> held;
  Positions<Space> positions;

  ATTN_HD void operator()(Head head, std::int32_t i) const {
    *to.at(head.batch, head.kv_head, held(head) + i) = positions(head.batch, head.kv_head, i);
  }
};

template <class T, class Space>
struct GatherNumber {
  View<const T, Space> from;
  View<const std::int32_t, Space> indices;
  PerHead<Space> counts;
  View<T, Space> to;

  ATTN_HD void operator()(Head head, std::int32_t i) const {
    *to.at(head.batch, head.kv_head, i) =
        i < counts(head) ? *from.at(head.batch, head.kv_head, *indices.at(head.batch, head.kv_head, i)) : T{};
  }
};

/// A new table of each head's `kept` numbers at `indices`. An absent one stays absent.
template <class B, class T, class Space>
Column<T, Space> gathered(const B& backend, const Column<T, Space>& numbers,
                          View<const std::int32_t, Space> indices, const Counts<Space>& kept) {
  if (!numbers.given()) return {};
  auto result = unfilled<T>(backend, {kept.batch(), kept.kv_heads(), kept.most()});
  for_each_token(backend, result.shape(),
                 GatherNumber<T, Space>{numbers.view(), indices, kept.view(), result.view()});
  return result;
}

}  // namespace attn::detail
