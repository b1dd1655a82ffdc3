#pragma once

#include <cstdint>

#include "attn/cache/kv_cache.hpp"
#include "attn/core/error.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/site.hpp"
#include "attn/mpi/detail/census.hpp"

namespace attn::detail::sharded {

/// The map of `Reindexed`, for a cache that holds some of a text's `tokens`, which start at `first`.
struct IndexInText {
  std::int32_t first;
  std::int64_t tokens;

  ATTN_HD ATTN_DETAIL_INLINE void restore(Site& site) const { site.k_index = site.k_pos - first; }
  ATTN_HD void restore(TileBounds& tile) const {
    tile.k_index = {tile.k_pos.min - first, tile.k_pos.max - first};
  }
  void restore(Problem& problem) const { problem.keys = tokens; }
};

/// Every rank's cache has seen the whole text, and holds only its own tokens of it.
template <class Rows>
void state_cache(const char* operation, const KvCache<Rows>& cache, Statement& statement) {
  static_assert(!HasWindow<Rows>, "attn: a ring cannot be sharded; use dense, paged or quantised storage");
  const Needs& needs = cache.needs();
  if (needs.renumber || needs.mass || needs.queries > 0) {
    fail<ArgumentError>(operation, ": the cache ",
                        needs.renumber ? "counts positions within itself" : "records attention or queries",
                        ", which one rank cannot do for all; expected a cache made without those Needs");
  }
  statement.expect("the cache's first_position()", Statement::Kind::Setting, cache.first_position());
  statement.expect("the cache's seen()", Statement::Kind::Setting, cache.seen());
}

}  // namespace attn::detail::sharded
