#pragma once

#include <cstdint>

#include "attn/core/loop.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/shape.hpp"
#include "attn/core/site.hpp"

namespace attn::detail {

/// The query rows that go through regions together: a run of one head's, or all those of several heads.
struct Slab {
  std::int64_t first_row;  ///< in [batch, heads, queries]
  std::int64_t heads;
  std::int64_t queries;  ///< of each head

  ATTN_HD std::int64_t rows() const { return heads * queries; }

  template <class C>
  ATTN_HD Site query(const C& call, std::int64_t row) const {
    const Place at = place_of(first_row + row, call.problem.heads, call.problem.queries);
    return call.query_site(at.batch, at.head, at.token);
  }
};

/// Calls `use(slab)` for slabs of at most `most_rows` that cover the problem.
template <class Use>
void for_each_slab(const Problem& p, std::int64_t most_rows, const Use& use) {
  if (p.queries == 0) return;
  const std::int64_t all_heads = p.batch * p.heads;
  const auto heads = larger<std::int64_t>(most_rows / p.queries, 1);
  const std::int64_t queries = ceil_div(p.queries, ceil_div(p.queries, most_rows));
  for (std::int64_t head = 0; head < all_heads; head += heads) {
    for (std::int64_t first = 0; first < p.queries; first += queries)
      use(Slab{head * p.queries + first, smaller(heads, all_heads - head),
               smaller(queries, p.queries - first)});
  }
}

}  // namespace attn::detail
