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
  bool renumber;  ///< see KeyEncoding

  /// The position that encoders see for a token with this index among the keys.
  ATTN_HD std::int32_t encoded(std::int32_t position, std::int32_t index) const {
    const std::int32_t pick = -static_cast<std::int32_t>(renumber);  // a branch would stop vectorisation
    return (index & pick) | (position & ~pick);
  }

  /// `first_query` is what the call says of the site's KV head. Only a cache needs it.
  template <class Score>
  ATTN_HD ATTN_DETAIL_FLATTENED Score operator()(Score logit, Site site, std::int32_t first_query = 0) const {
    logit = modify(score, logit, site);
    site.q_pos = encoded(site.q_pos, first_query + site.q_index);
    site.k_pos = encoded(site.k_pos, site.k_index);
    return modify(bias, logit, site);
  }
};

/// The part of a call whose types do not depend on its source or its policies.
template <class T, class Space>
struct CallFacts {
  Problem problem;
  View<const T, Space> q;
  Positions<Space> q_positions;
  bool q_at_end;     ///< the queries end where each head's keys end, and `q_positions` is unused
  bool rotate_keys;  ///< false if there is no rotation, or the source's keys have been through it
  double scale;
  SinkLogits sinks;

  /// The call covers `problem.batch` sequences from this one. Sites and the source know a sequence by its
  /// number; q, its positions, results and scratch memory by its `local` one.
  std::int32_t first_sequence = 0;

  ATTN_HD std::int32_t local(std::int32_t batch) const { return batch - first_sequence; }

  /// Query heads per KV head.
  ATTN_HD std::int32_t group() const {
    return static_cast<std::int32_t>(problem.heads) / static_cast<std::int32_t>(problem.kv_heads);
  }

  /// The first query's index among `count` keys, if the queries are the latest of them.
  ATTN_HD std::int32_t first_among(std::int32_t count) const {
    return count - static_cast<std::int32_t>(problem.queries);
  }
};

/// Everything that a kernel needs for one call: checked, bound, and trivially copyable.
template <class KeySource, class R, class M, class ScoreModifiers>
struct Call : CallFacts<typename KeySource::Value, typename KeySource::Space> {
  using Source = KeySource;
  using Value = typename Source::Value;
  using Space = typename Source::Space;

  Source source;
  R rotation;
  M mask;
  ScoreModifiers modifiers;

  /// The same call under other bound policies.
  template <class OtherMask, class OtherModifiers>
  Call<Source, R, OtherMask, OtherModifiers> with(const OtherMask& other_mask,
                                                  const OtherModifiers& other_modifiers) const {
    return {*this, source, rotation, other_mask, other_modifiers};
  }

  /// The first query's index among a head's keys. It matters only with `renumber`.
  ATTN_HD std::int32_t first_query(Head keys) const {
    return modifiers.renumber ? this->first_among(source.count(keys)) : 0;
  }

  /// `head` is a query head of `keys`' group.
  ATTN_HD std::int32_t query_position(Head keys, std::int32_t head, std::int32_t index) const {
    if (!this->q_at_end) return this->q_positions(this->local(keys.batch), head, index);
    return static_cast<std::int32_t>(end_position(source, keys) - this->problem.queries + index);
  }

  /// A site with the query's half filled in.
  ATTN_HD Site query_site(std::int32_t batch, std::int32_t head, std::int32_t index) const {
    const std::int32_t kv_head = head / this->group();
    const std::int32_t position = query_position({batch, kv_head}, head, index);
    return {.batch = batch, .head = head, .kv_head = kv_head, .q_pos = position, .q_index = index};
  }

  /// What the rotation sees of a query, and below of a key.
  ATTN_HD RotarySite rotary_query(Site site) const {
    const std::int32_t index = first_query({site.batch, site.kv_head}) + site.q_index;
    return {site.batch, site.kv_head, modifiers.encoded(site.q_pos, index)};
  }
  ATTN_HD RotarySite rotary_key(Head head, std::int32_t index) const {
    return {head.batch, head.kv_head, modifiers.encoded(source.position(head, index), index)};
  }
};

}  // namespace attn::detail
