#pragma once

#include <doctest/doctest.h>

#include <cstdint>

#include "mpi/support.hpp"

// What every backend must do, against one process in double.

namespace mpi_test {

template <class B>
void check_prefill(const B& backend, const mpi::Group& group, std::int64_t tokens,
                   std::int64_t parcel_tokens) {
  const Text text{tokens, tokens};
  const mpi::Shard shard = uneven(tokens, group);
  check_rows(prefill(backend, group, text, shard, {.parcel_tokens = parcel_tokens}), text.expected(), shard);
}

/// Other queries than keys, at scattered positions that differ from head to head.
template <class B>
void check_tables_of_positions(const B& backend, const mpi::Group& group) {
  const Text text{16, 70};
  const auto scattered = [](const attn::Shape& shape) {
    Tensor<std::int32_t> table(shape);
    for (std::int64_t i = 0; i < table.size(); ++i)
      table.data()[i] = static_cast<std::int32_t>(attn::detail::hash(i, shape[2]) % 50);
    return table;
  };
  const auto q_positions = scattered({2, 1, text.queries});
  const auto k_positions = scattered({2, 2, text.keys});
  const mpi::Shard queries = mpi::striped(text.queries, group.rank(), group.size(), 7);
  const mpi::Shard keys = uneven(text.keys, group, 2);
  const auto own_q = shard_of(backend, queries, q_positions);
  const auto own_k = shard_of(backend, keys, k_positions);
  check_rows(prefill(backend, group, text, keys,
                     {.queries = queries,
                      .q_positions = own_q,
                      .k_positions = own_k,
                      .length = 60,
                      .parcel_tokens = 32}),
             text.expected({.q_positions = q_positions, .k_positions = k_positions, .length = 60}), queries);
}

template <class Space>
void check_decoded(const mpi::Group& group, const attn::Result<float, Space>& result,
                   const Expected& expected) {
  check_rows(result, expected, {{0, expected.q.extent(2)}});
  CHECK(same_on_all_ranks(group, attn::to_host(result.out)));
  CHECK(same_on_all_ranks(group, attn::to_host(result.lse)));
}

template <class B>
void check_decode(const B& backend, const mpi::Group& group) {
  const Text text{3, 150};
  const mpi::Shard shard = uneven(text.keys, group);
  check_decoded(
      group,
      mpi::decode(backend, group, text.spec(backend), attn::to(backend, text.q),
                  shard_of(backend, shard, text.k), shard_of(backend, shard, text.v), shard, {.k_start = 9}),
      text.expected({.k_start = 9}));
}

/// A text that starts at position 5: a prompt in uneven shards, and then tokens that the ranks take in turn.
template <class B, class Storage>
void check_caches(const B& backend, const mpi::Group& group, const Storage& storage, bool follows_length) {
  constexpr std::int64_t kPrompt = 90;
  const Text text{2, kPrompt + 5};
  const auto spec = text.spec(backend, follows_length);
  auto cache = attn::make_cache<float, typename B::Space>(storage);
  cache.move_to(backend, spec, 5);
  const auto append = [&](std::int64_t first, std::int64_t count, const mpi::Shard& shard) {
    const auto own = [&](const Tensor<float>& x) {
      return shard_of(backend, shard, attn::to_host(x.view().slice(2, first, count)));
    };
    mpi::append(backend, group, spec, cache, own(text.k), own(text.v), shard);
    return shard.tokens();
  };
  std::int64_t held = append(0, kPrompt, uneven(kPrompt, group));
  for (std::int64_t token = kPrompt; token < text.keys; ++token)
    held += append(token, 1, token % group.size() == group.rank() ? mpi::Shard{{0, 1}} : mpi::Shard{});
  CHECK(cache.size() == held);
  CHECK(cache.seen() == 5 + text.keys);
  check_decoded(group, mpi::decode(backend, group, spec, attn::to(backend, text.q), cache),
                text.expected({.k_start = 5}, follows_length));
}

}  // namespace mpi_test
