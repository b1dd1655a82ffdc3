#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "attn/core/shape.hpp"
#include "attn/mpi/detail/census.hpp"
#include "attn/mpi/detail/parcels.hpp"
#include "attn/mpi/detail/rank_call.hpp"
#include "attn/mpi/detail/running_sums.hpp"
#include "attn/mpi/detail/setback.hpp"
#include "attn/mpi/detail/transfers.hpp"
#include "attn/mpi/group.hpp"

namespace attn::detail::sharded {

/// One rank's part in a prefill. In each round, every rank packs a parcel of its keys, and the parcels hop
/// once round the ring. Sending whole shards would take room for two more of them.
template <class B, class S, class T>
class Ring {
 public:
  /// It allocates, and does not communicate.
  Ring(const B& backend, const mpi::Group& group, const Census& census, const RankCall<B, S, T>& call,
       std::optional<std::int64_t> parcel_tokens)
      : group_(group),
        census_(census),
        call_(call),
        rounds_(count_rounds(parcel_tokens)),
        slab_(slab_queries(call.own())),
        room_(backend, call, largest_parcel()),
        sums_(backend, call.own(), slab_),
        transfers_(group),
        setback_(group.communicator()) {
    transfers_.reserve_two(room_.bytes(largest_parcel()));
  }

  /// Every rank calls it. One that fails passes parcels on until the round ends, and then all throw.
  void run() {
    for (std::int64_t round = 0; round < rounds_; ++round) {
      for (int hop = 0; hop < group_.size(); ++hop) run_hop(round, hop);
    }
    setback_.settle();
  }

  Result<T, typename B::Space> finish() { return sums_.finish(call_.sinks()); }

 private:
  std::int64_t largest_shard() const {
    std::int64_t largest = 0;
    for (int rank = 0; rank < group_.size(); ++rank) largest = std::max(largest, census_.keys_on(rank));
    return largest;
  }

  std::int64_t largest_parcel() const {
    return rounds_ == 0 ? 0 : 2 * ceil_div(largest_shard(), 2 * rounds_);
  }

  /// Each parcel costs each query a join, so parcels are long, and a long sequence has no more of them.
  std::int64_t count_rounds(std::optional<std::int64_t> parcel_tokens) const {
    constexpr std::int64_t kLeastTokens = 4096;
    constexpr std::int64_t kMostRounds = 16;
    if (parcel_tokens) return ceil_div(largest_shard(), std::min(*parcel_tokens, kPositionLimit));
    return std::min(kMostRounds, ceil_div(largest_shard(), kLeastTokens));
  }

  /// The queries between two chances for the transfers to advance. The bits depend on it, so the clock has no
  /// say.
  static std::int64_t slab_queries(const Problem& own) {
    constexpr std::int64_t kLeastQueries = 256;
    constexpr std::int64_t kMostSlabs = 32;
    return std::min(own.queries, round_up(ceil_div(own.queries, kMostSlabs), kLeastQueries));
  }

  int rank_behind(int hops) const { return (group_.rank() + group_.size() - hops) % group_.size(); }

  std::int64_t tokens_in_hand(std::int64_t round, int hop) const {
    return tokens_of_round(census_.keys_on(rank_behind(hop)), round, rounds_);
  }

  void run_hop(std::int64_t round, int hop) {
    const std::int64_t tokens = tokens_in_hand(round, hop);
    const bool passes_on = hop + 1 < group_.size();
    if (hop == 0) {
      setback_.attempt([&] { room_.pack(runs_of_round(call_.own().keys, round, rounds_)); });
      setback_.settle();  // or a parcel that is half packed would send policies to any index
    } else {
      room_.turn();
    }
    if (passes_on) {
      transfers_.receive(room_.arriving(), room_.bytes(tokens_in_hand(round, hop + 1)), rank_behind(1));
      transfers_.send(room_.in_hand(), room_.bytes(tokens), rank_behind(-1));
    }
    setback_.attempt([&] {
      if (hop > 0) room_.unpack(tokens);
      attend_to(room_.keys(tokens));
    });
    transfers_.wait();
  }

  void attend_to(const Keys<T, typename B::Space>& keys) {
    const std::int64_t queries = call_.own().queries;
    for (std::int64_t first = 0; first < queries; first += slab_) {
      transfers_.advance();
      sums_.add(call_.part({first, std::min(slab_, queries - first)}, keys), first);
    }
  }

  const mpi::Group& group_;
  const Census& census_;
  const RankCall<B, S, T>& call_;
  std::int64_t rounds_;
  std::int64_t slab_;
  ParcelRoom<B, S, T> room_;
  RunningSums<B, T> sums_;
  Transfers transfers_;
  Setback setback_;
};

}  // namespace attn::detail::sharded
