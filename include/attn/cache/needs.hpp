#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "attn/core/error.hpp"

namespace attn {

/// What a scorer reads, and so what a cache must record for it. Nothing else is computed or stored.
struct Needs {
  /// For `queries`.
  static constexpr std::int64_t kAllQueries = INT32_MAX;

  /// `token.mass()`: attention from every query so far. It costs a second pass over the keys at each call.
  bool mass = false;

  /// How many of the latest queries to keep, for `token.query()` and what is computed from them.
  std::int64_t queries = 0;

  /// `token.recent_mass()`: the mean attention from those queries, computed at eviction.
  bool recent_mass = false;

  /// `token.state()`: one number per token that the scorer may change, and that moves with the token.
  bool state = false;

  /// Position encoders see each token's rank in the cache in place of its place in the text. Keys are then
  /// stored unrotated. Masks and score modifiers still see text positions.
  bool renumber = false;

  /// `token.key()` and `token.value()`. Without them, eviction neither decodes nor rotates a key to score it.
  bool keys_and_values = true;

  /// `token.unrotated_key()`.
  bool unrotated_keys = false;

  /// `evidence.query_mean()` and `query_covariance()`, of every query but the text's first `skipped_queries`.
  /// They are of unrotated queries, turned by the mean rotation of the next `future_positions` if that is
  /// above 0.
  bool query_moments = false;
  std::int64_t skipped_queries = 0;
  std::int64_t future_positions = 0;

  /// `token.distant_mass()`: attention summed over the kept queries that come at least this share of the
  /// text after the token.
  std::optional<double> distance = {};

  /// `evidence.head_state()`: how many numbers per KV head the scorer may change.
  std::int64_t head_state = 0;

  bool operator==(const Needs&) const = default;

  /// What a cache records to serve both. It has one set of query moments, which is `a`'s if both ask.
  friend Needs operator|(const Needs& a, const Needs& b) {
    const Needs& moments = a.query_moments ? a : b;
    return {a.mass || b.mass,
            std::max(a.queries, b.queries),
            a.recent_mass || b.recent_mass,
            a.state || b.state,
            a.renumber || b.renumber,
            a.keys_and_values || b.keys_and_values,
            a.unrotated_keys || b.unrotated_keys,
            moments.query_moments,
            moments.skipped_queries,
            moments.future_positions,
            a.distance ? a.distance : b.distance,
            std::max(a.head_state, b.head_state)};
  }
};

namespace detail {

inline void check_needs(const char* operation, const Needs& needs) {
  if (needs.queries < (needs.recent_mass || needs.query_moments || needs.distance ? 1 : 0)) {
    fail<ArgumentError>(operation, ": Needs::queries is ", needs.queries,
                        "; expected 0 or more, and at least 1 with recent_mass, query_moments or distance");
  }
  if (std::min({needs.skipped_queries, needs.future_positions, needs.head_state}) < 0) {
    fail<ArgumentError>(operation, ": Needs has skipped_queries ", needs.skipped_queries,
                        ", future_positions ", needs.future_positions, " and head_state ", needs.head_state,
                        "; expected 0 or more");
  }
  const double distance = needs.distance.value_or(0);
  const bool is_share = distance >= 0 && distance <= 1;
  if (!is_share) fail<ArgumentError>(operation, ": Needs::distance is ", distance, "; expected 0 to 1");
}

}  // namespace detail
}  // namespace attn
