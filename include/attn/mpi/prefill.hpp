#pragma once

#include <optional>

#include "attn/core/error.hpp"
#include "attn/mpi/detail/arguments.hpp"
#include "attn/mpi/detail/census.hpp"
#include "attn/mpi/detail/rank_call.hpp"
#include "attn/mpi/detail/ring.hpp"
#include "attn/mpi/group.hpp"
#include "attn/mpi/options.hpp"
#include "attn/mpi/shard.hpp"
#include "attn/ops/attend.hpp"

namespace attn::mpi {

/// This rank's rows of `attend` over the whole sequence. q, k and v hold the tokens of `shard` alone. The
/// keys and values pass round a ring, while each rank's queries attend to those in hand.
///
/// Paper: Liu et al., "Ring Attention with Blockwise Transformers for Near-Infinite Context", 2023,
/// arXiv:2310.01889.
///
/// Pitfall: under a causal mask, shards of one run each leave the first ranks idle; use `zigzag`.
template <Backend B, class S, TensorLike Q, TensorLike K, TensorLike V>
Result<typename Q::Value, typename B::Space> prefill(const B& backend, const Group& group, const S& spec,
                                                     const Q& q, const K& k, const V& v, const Shard& shard,
                                                     const Options<typename B::Space>& options = {}) {
  namespace sharded = detail::sharded;
  using T = typename Q::Value;
  using Arguments = sharded::Arguments<T, typename B::Space>;
  constexpr const char* kOperation = "mpi::prefill";
  const Shard& queries = options.queries ? *options.queries : shard;

  std::optional<Arguments> own;
  const sharded::Census census(kOperation, group, [&](sharded::Statement& statement) {
    if (options.parcel_tokens.value_or(1) < 1) {
      detail::fail<ArgumentError>(kOperation, ": parcel_tokens is ", *options.parcel_tokens,
                                  "; expected 1 or more");
    }
    own.emplace(Arguments::checked(kOperation, options, q, k, v));
    own->state(backend, spec, queries, shard, statement);
    statement.expect("parcel_tokens", sharded::Statement::Kind::Setting, options.parcel_tokens);
  });
  const sharded::Holding all_keys = census.keys();
  const sharded::Whole whole(*own, census.queries(), all_keys);

  std::optional<sharded::RankCall<B, S, T>> call;
  std::optional<sharded::Ring<B, S, T>> ring;
  group.together([&] {
    call.emplace(backend, spec, *own, whole, queries, shard);
    if (group.size() > 1) ring.emplace(backend, group, census, *call, options.parcel_tokens);
  });
  if (ring) ring->run();

  Result<T, typename B::Space> result;
  group.together([&] {
    result =
        ring ? ring->finish() : call->template attend_to_own_keys<decltype(result)>(backend, call->sinks());
    backend.synchronise();  // so that a device's fault, too, stops every rank
  });
  return result;
}

}  // namespace attn::mpi
