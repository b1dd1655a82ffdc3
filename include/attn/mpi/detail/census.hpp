#pragma once

#include <mpi.h>

#include <algorithm>
#include <cassert>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "attn/core/bit_cast.hpp"
#include "attn/core/element.hpp"
#include "attn/core/error.hpp"
#include "attn/core/random.hpp"
#include "attn/core/rotation.hpp"
#include "attn/core/source.hpp"
#include "attn/mpi/group.hpp"
#include "attn/mpi/shard.hpp"

// Before any data moves, each rank learns what every other was given. All then judge the same facts, and so
// come to the same verdict.

namespace attn::detail::sharded {

/// Some queries or keys: one rank's, or the sum of all ranks'.
struct Holding {
  std::int64_t tokens = 0;
  std::int64_t end = 0;     ///< one past the last index
  std::int64_t length = 0;  ///< one past the largest position in a caller's table

  /// The sum of hash(end) - hash(first) over the runs. Where one run ends as another starts the terms cancel,
  /// so a few bytes show whether any number of runs cover the sequence once.
  std::uint64_t edges = 0;

  static Holding of(const mpi::Shard& shard, std::int64_t length = 0) {
    Holding holding{shard.tokens(), shard.end(), length};
    for (const mpi::Run& run : shard.runs()) holding.edges += hash(run.first + run.count) - hash(run.first);
    return holding;
  }
};

/// What one rank says of its arguments. Each `expect` adds something that must be the same on all ranks.
class Statement {
 public:
  enum class Kind : std::uint8_t { Extent, Setting, Digest };
  static constexpr std::size_t kMostTerms = 24;

  /// The part that travels.
  struct Facts {
    std::int64_t values[kMostTerms] = {};
    bool is_given[kMostTerms] = {};
    Holding queries;
    Holding keys;
  };

  struct Term {
    const char* name;
    Kind kind;
  };

  void expect(const char* name, Kind kind, std::optional<std::int64_t> value) {
    assert(terms.size() < kMostTerms);
    facts.values[terms.size()] = value.value_or(0);
    facts.is_given[terms.size()] = value.has_value();
    terms.push_back({name, kind});
  }

  void expect_digest(const char* name, std::uint64_t digest) {
    expect(name, Kind::Digest, static_cast<std::int64_t>(digest));
  }

  template <class T>
  void expect_keys(const SourceShape& shape) {
    expect_digest("the element type", 2 * sizeof(T) + (std::same_as<T, bf16> ? 1 : 0));
    expect("the batch", Kind::Extent, shape.batch);
    expect("the number of KV heads", Kind::Extent, shape.kv_heads);
    expect("k's dim", Kind::Extent, shape.dim);
    expect("v's dim", Kind::Extent, shape.value_dim);
  }

  /// What any spec shows of itself. A policy's own parameters are hidden in its type.
  template <class S>
  void expect_spec(const S& spec) {
    const auto& parts = spec.parts();
    const Pairing pairing = parts.rotation.pairing();
    expect_digest("the rotation", hash(pairing.dim, pairing.interleaved, follows_length(parts.rotation)));
    expect_digest("the scale", parts.scale ? fold_in(1, *parts.scale) : 0);
    std::uint64_t sinks = 0;
    for (const double logit : parts.sinks) sinks = fold_in(sinks, logit);
    expect_digest("score::Sinks", sinks);
  }

  Facts facts;
  std::vector<Term> terms;
};

class Census {
 public:
  /// `state(Statement&)` checks this rank's own arguments, and describes them. Every operation starts here,
  /// so ranks that call different ones stop too.
  template <class State>
  Census(const char* operation, const mpi::Group& group, const State& state) : operation_(operation) {
    Statement own;
    group.together([&] {
      std::uint64_t name = 0;
      for (const char letter : std::string_view(operation)) name = hash(name, letter);
      own.expect_digest("the operation", name);
      state(own);
      all_.resize(static_cast<std::size_t>(group.size()));
    });
    constexpr int kBytes = sizeof(Statement::Facts);
    MPI_Allgather(&own.facts, kBytes, MPI_BYTE, all_.data(), kBytes, MPI_BYTE, group.communicator());
    for (std::size_t term = 0; term < own.terms.size(); ++term) check_alike(term, own.terms[term]);
  }

  /// The whole sequence's. It throws unless the shards hold each token once.
  Holding queries() const { return whole("queries", &Statement::Facts::queries); }
  Holding keys() const { return whole("keys", &Statement::Facts::keys); }

  std::int64_t keys_on(int rank) const { return all_[static_cast<std::size_t>(rank)].keys.tokens; }

 private:
  void check_alike(std::size_t index, const Statement::Term& term) const {
    const auto text = [&](std::size_t rank) {
      return all_[rank].is_given[index] ? join(all_[rank].values[index]) : std::string("not given");
    };
    for (std::size_t rank = 1; rank < all_.size(); ++rank) {
      if (all_[rank].values[index] == all_[0].values[index] &&
          all_[rank].is_given[index] == all_[0].is_given[index]) {
        continue;
      }
      const std::string fault = term.kind == Statement::Kind::Digest
                                    ? join(" differs between rank 0 and rank ", rank)
                                    : join(" is ", text(0), " on rank 0 and ", text(rank), " on rank ", rank);
      const std::string message =
          join(index == 0 ? "mpi" : operation_, ": ", term.name, fault, "; expected the same on every rank");
      if (term.kind == Statement::Kind::Extent) throw ShapeError(message);
      throw ArgumentError(message);
    }
  }

  Holding whole(const char* name, Holding Statement::Facts::*side) const {
    Holding sum;
    for (const Statement::Facts& facts : all_) {
      const Holding& own = facts.*side;
      sum = {sum.tokens + own.tokens, std::max(sum.end, own.end), std::max(sum.length, own.length),
             sum.edges + own.edges};
    }
    if (sum.tokens != sum.end || sum.edges != hash(sum.end) - hash(0)) {
      fail<ShapeError>(operation_, ": the shards hold ", sum.tokens, " ", name, " with indices below ",
                       sum.end, ", and overlap or leave gaps; expected each index on exactly one rank");
    }
    return sum;
  }

  const char* operation_;
  std::vector<Statement::Facts> all_;
};

}  // namespace attn::detail::sharded
