#pragma once

#include <concepts>
#include <cstdint>

#include "attn/cache/kv_cache.hpp"
#include "attn/mpi/detail/arguments.hpp"
#include "attn/mpi/detail/cache_shards.hpp"
#include "attn/mpi/detail/census.hpp"
#include "attn/mpi/detail/places.hpp"
#include "attn/mpi/group.hpp"
#include "attn/mpi/shard.hpp"

namespace attn::mpi {

/// Adds a chunk of text to the ranks' caches. `shard` says which of the chunk's tokens k and v hold, counting
/// from its first; every rank calls, also with none. A cache keeps its own tokens at their true positions,
/// and its `seen()` counts all. If any rank fails, no cache changes. v may be `ValuesInKeys`.
template <Backend B, class S, class Rows, TensorLike K, class V>
void append(const B& backend, const Group& group, const S& spec, KvCache<Rows>& cache, const K& k, const V& v,
            const Shard& shard) {
  namespace sharded = detail::sharded;
  using Space = typename Rows::Space;
  constexpr const char* kOperation = "mpi::append";

  const sharded::Census census(kOperation, group, [&](sharded::Statement& statement) {
    detail::check_four_axes(kOperation, "k", k.shape());
    sharded::check_holds(kOperation, "k", k.shape(), shard);
    SourceShape shape{k.extent(0), k.extent(1), k.extent(2), k.extent(3)};
    if constexpr (std::same_as<V, ValuesInKeys>) {
      shape.value_dim = v.dim;
    } else {
      detail::check_keys_and_values(kOperation, k.shape(), v.shape());
      shape.value_dim = v.extent(3);
    }
    statement.expect_keys<typename Rows::Value>(shape);
    statement.expect_spec(spec);
    sharded::state_cache(kOperation, cache, statement);
    statement.facts.keys = sharded::Holding::of(shard);
  });
  const std::int64_t tokens = census.keys().tokens;
  detail::checked_start(kOperation, "the next position", cache.seen(), tokens);

  auto change = cache.transaction();
  group.together([&] {
    const auto positions = sharded::numbered(backend, shard, cache.seen());
    cache.append_scattered(
        backend, spec, k, v,
        detail::Scattered<Space>{sharded::for_all_heads<Space>(positions.data(), k.shape()), tokens});
  });
  change.commit();
}

}  // namespace attn::mpi
