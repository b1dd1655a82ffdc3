#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>

#include "attn/core/loop.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/policy.hpp"
#include "attn/core/sink.hpp"
#include "attn/core/site.hpp"
#include "attn/core/source.hpp"
#include "attn/core/view.hpp"

namespace attn::detail {

/// Memory that the caller lends to one operation; absent if the backend should allocate.
template <class Space>
using Workspace = View<std::byte, Space>;

/// The score modifiers and position biases of a call, in their order.
template <class S, class B>
struct Modifiers {
  static constexpr bool kNone = std::same_as<S, NoModifier> && std::same_as<B, NoModifier>;

  S score;
  B bias;
  bool within_cache;         ///< see KeyEncoding
  std::int32_t first_query;  ///< the first query's index among the keys, when `within_cache`

  /// The position that encoders see for a query, and below for a key.
  ATTN_HD std::int32_t encoded_query(std::int32_t position, std::int32_t index) const {
    return encoded_key(position, first_query + index);
  }
  ATTN_HD std::int32_t encoded_key(std::int32_t position, std::int32_t index) const {
    const std::int32_t pick = -static_cast<std::int32_t>(within_cache);  // a branch would stop vectorisation
    return (index & pick) | (position & ~pick);
  }

  template <class Score>
  ATTN_HD ATTN_DETAIL_INLINE Score operator()(Score logit, Site site) const {
    logit = modify(score, logit, site);
    site.q_pos = encoded_query(site.q_pos, site.q_index);
    site.k_pos = encoded_key(site.k_pos, site.k_index);
    return modify(bias, logit, site);
  }
};

/// Everything that a kernel needs for one call: checked, bound, and trivially copyable.
template <class KeySource, class R, class M, class ScoreModifiers>
struct Call {
  using Source = KeySource;
  using Value = typename Source::Value;
  using Space = typename Source::Space;

  Problem problem;
  View<const Value, Space> q;
  Positions<Space> q_positions;
  bool q_at_end;  ///< the queries end where each head's keys end, and `q_positions` is unused
  Source source;
  R rotation;
  bool rotate_keys;  ///< false if there is no rotation, or the source's keys have been through it
  M mask;
  ScoreModifiers modifiers;
  double scale;
  SinkLogits sinks;

  /// Query heads per KV head.
  ATTN_HD std::int32_t group() const {
    return static_cast<std::int32_t>(problem.heads) / static_cast<std::int32_t>(problem.kv_heads);
  }

  /// `head` is a query head of `keys`' group.
  ATTN_HD std::int32_t query_position(Head keys, std::int32_t head, std::int32_t index) const {
    if (q_at_end) return static_cast<std::int32_t>(end_position(source, keys) - problem.queries + index);
    return q_positions(keys.batch, head, index);
  }

  /// A site with the query's half filled in.
  ATTN_HD Site query_site(std::int32_t batch, std::int32_t head, std::int32_t index) const {
    const std::int32_t kv_head = head / group();
    const std::int32_t position = query_position({batch, kv_head}, head, index);
    return {.batch = batch, .head = head, .kv_head = kv_head, .q_pos = position, .q_index = index};
  }

  /// What the rotation sees of a query, and below of a key.
  ATTN_HD RotarySite rotary_query(Site site) const {
    return {site.batch, site.kv_head, modifiers.encoded_query(site.q_pos, site.q_index)};
  }
  ATTN_HD RotarySite rotary_key(Head head, std::int32_t index) const {
    return {head.batch, head.kv_head, modifiers.encoded_key(source.position(head, index), index)};
  }
};

}  // namespace attn::detail
