#pragma once

#include <algorithm>
#include <cstdint>

namespace attn {

/// What a scorer reads beyond keys, values and positions, and so what a cache must record for it. Nothing
/// else is computed or stored.
struct Needs {
  /// `token.mass()`: attention from every query so far. It costs a second pass over the keys at each call.
  bool mass = false;

  /// How many of the latest queries to keep, for `token.query()` and `token.recent_mass()`.
  std::int64_t queries = 0;

  /// `token.recent_mass()`: the mean attention from those queries, computed at eviction.
  bool recent_mass = false;

  /// `token.state()`: one number per token that the scorer may change, and that moves with the token.
  bool state = false;

  /// Position encoders see each token's rank in the cache in place of its place in the text. Keys are then
  /// stored unrotated. Masks and score modifiers still see text positions.
  bool within_cache = false;

  bool operator==(const Needs&) const = default;

  /// What serves both.
  friend Needs operator|(const Needs& a, const Needs& b) {
    return {a.mass || b.mass, std::max(a.queries, b.queries), a.recent_mass || b.recent_mass,
            a.state || b.state, a.within_cache || b.within_cache};
  }
};

}  // namespace attn
