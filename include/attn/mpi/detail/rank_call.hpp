#pragma once

#include <cmath>
#include <cstdint>
#include <utility>

#include "attn/core/call.hpp"
#include "attn/core/lend.hpp"
#include "attn/core/policy.hpp"
#include "attn/mpi/detail/arguments.hpp"
#include "attn/mpi/detail/places.hpp"
#include "attn/ops/attend.hpp"
#include "attn/ops/reindexed.hpp"

namespace attn::detail::sharded {

/// Some keys and values of the whole sequence.
template <class T, class Space>
struct Keys {
  DenseSource<T, Space> source;
  Indices indices;
  bool are_rotated = false;
};

template <class R, class M, class Score, class Bias>
struct BoundPolicies {
  R rotation;
  M mask;
  Score score;
  Bias bias;
};

template <class S, class Tables>
auto bind_all(const S& spec, const Tables& tables, const Problem& problem) {
  const auto& parts = spec.parts();
  auto rotation = bind_as<Role::Rotation>(parts.rotation, tables, problem);
  auto mask = bind_mask(parts.mask, tables, problem);
  auto score = bind_modifier(parts.score, tables, problem);
  auto bias = bind_modifier(parts.bias, tables, problem);
  return BoundPolicies<decltype(rotation), decltype(mask), decltype(score), decltype(bias)>{rotation, mask,
                                                                                            score, bias};
}

/// A rank's share of a call. Its policies are bound once, to the whole problem, so they see what they would
/// in one process. It makes the calls on parts that a backend runs, and must outlive them.
template <class B, class S, class T, class Space = typename B::Space>
class RankCall {
  using Tables = decltype(lender(std::declval<const B&>()));

 public:
  RankCall(const B& backend, const S& spec, const Arguments<T, Space>& own, const Whole& whole,
           const mpi::Shard& queries, const mpi::Shard& keys)
      : spec_(spec),
        own_(own),
        whole_(whole.problem),
        queries_(backend, queries, own.q.shape(), {own.q_positions.table, whole.q_first}),
        keys_(backend, keys, own.source.keys.shape(), {own.source.positions.table, whole.k_first}),
        tables_(lender(backend)),
        bound_(bind_all(spec, tables_, whole_)),
        sinks_(bind_sinks(own.operation, spec.parts().sinks, tables_, whole_.heads)) {}

  /// The sizes of this rank's own tensors.
  const Problem& own() const { return own_.problem; }
  const Places<Space>& key_places() const { return keys_; }
  SinkLogits sinks() const { return sinks_; }

  Keys<T, Space> own_keys(mpi::Run run) const {
    return {{.keys = own_.source.keys.slice(2, run.first, run.count),
             .values = own_.source.values.slice(2, run.first, run.count),
             .positions = keys_.positions(run),
             .is_in_order = keys_.are_counted()},
            keys_.indices(run)};
  }

  /// The call of a run of this rank's queries on some keys, without sinks.
  auto part(mpi::Run queries, const Keys<T, Space>& keys) const {
    const auto& parts = spec_.parts();
    const WholeIndices map{queries_.indices(queries), keys.indices};
    const auto mask = behind(map, parts.mask, bound_.mask);
    const auto score = behind(map, parts.score, bound_.score);
    const auto bias = behind(map, parts.bias, bound_.bias);
    Problem problem = whole_;
    problem.queries = queries.count;
    problem.keys = keys.source.keys.extent(2);
    return call_of({.problem = problem,
                    .q = own_.q.slice(2, queries.first, queries.count),
                    .q_positions = queries_.positions(queries),
                    .q_at_end = false,
                    .rotate_keys = parts.rotation.pairing().dim > 0 && !keys.are_rotated,
                    .scale = parts.scale.value_or(1 / std::sqrt(static_cast<double>(problem.dim))),
                    .sinks = {}},
                   keys.source, bound_.rotation, mask, score, bias);
  }

  /// All of this rank's queries on all of its keys. `Holder` is a `Partial`, or with sinks a `Result`.
  template <class Holder>
  Holder attend_to_own_keys(const B& backend, SinkLogits sinks = {}) const {
    auto call = part({0, own().queries}, own_keys({0, own().keys}));
    call.sinks = sinks;
    return attend_new<Holder>(backend, call, {});
  }

 private:
  template <class Policy, class P>
  static auto behind([[maybe_unused]] const WholeIndices& map, const Policy& /*unbound*/, const P& bound) {
    if constexpr (kIgnoresIndices<Policy>) {
      return bound;
    } else {
      return Reindexed<P, WholeIndices>{bound, map};
    }
  }

  template <class R, class M, class Score, class Bias>
  static Call<DenseSource<T, Space>, R, M, Modifiers<Score, Bias>> call_of(
      const CallFacts<T, Space>& facts, const DenseSource<T, Space>& source, const R& rotation, const M& mask,
      const Score& score, const Bias& bias) {
    return {facts, source, rotation, mask, {score, bias, false}};
  }

  const S& spec_;
  Arguments<T, Space> own_;
  Problem whole_;
  Places<Space> queries_;
  Places<Space> keys_;
  Tables tables_;
  decltype(bind_all(std::declval<const S&>(), std::declval<const Tables&>(), Problem{})) bound_;
  SinkLogits sinks_;
};

}  // namespace attn::detail::sharded
