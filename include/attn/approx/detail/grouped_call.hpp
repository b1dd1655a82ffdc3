#pragma once

#include <cstdint>
#include <type_traits>

#include "attn/approx/detail/regions.hpp"
#include "attn/core/call.hpp"
#include "attn/ops/reindexed.hpp"

// Queries that picked the same region are gathered into groups of one size. Each group is then one sequence
// of an ordinary call, whose keys are that region's, so the backend's own kernel does the arithmetic.

namespace attn::detail {

/// Where a group's queries and keys stand in the whole call. One that is not in use has no keys.
struct Group {
  Head head;
  std::int32_t query_head;
  std::int32_t first_key;
  std::int32_t keys;
  std::int32_t first_query;  ///< see `Call::first_query`
  std::int32_t queries;      ///< the rows after these are padding, whose results nobody reads
};

/// Gives policies the sites of the whole call.
struct GroupMap {
  const Group* groups;
  const std::int32_t* members;  ///< [groups, size]: the queries' indices, which do not fall within a group
  std::int64_t size;

  ATTN_HD ATTN_DETAIL_INLINE void restore(Site& site) const {
    const Group& group = groups[site.batch];
    const std::int32_t index = (members + site.batch * size)[site.q_index];
    site = {group.head.batch,
            group.query_head,
            group.head.kv_head,
            site.q_pos,
            site.k_pos,
            index,
            group.first_key + site.k_index};
  }

  ATTN_HD void restore(TileBounds& tile) const {
    const Group& group = groups[tile.batch];
    const std::int32_t* const own = members + tile.batch * size;
    tile.batch = group.head.batch;
    tile.head = group.query_head;
    tile.kv_head = group.head.kv_head;
    tile.q_index = {own[tile.q_index.min], own[tile.q_index.max]};
    tile.k_index = {group.first_key + tile.k_index.min, group.first_key + tile.k_index.max};
  }
};

/// The most rows that a kernel multiplies together.
inline constexpr std::int32_t kPanelRows = 64;

template <class M>
struct GroupMask : Reindexed<M, GroupMap> {
  /// Rules out whole panels of padding. A part of one would cost as much, and make the tile partial.
  ATTN_HD Coverage classify(const TileBounds& tile) const {
    if (tile.q_index.min >= round_up(this->map.groups[tile.batch].queries, kPanelRows))
      return Coverage::Empty;
    return Reindexed<M, GroupMap>::classify(tile);
  }
};

template <class M>
struct GroupModifiers {
  M modifiers;
  GroupMap map;

  template <class Score>
  ATTN_HD ATTN_DETAIL_INLINE Score operator()(Score score, Site site) const {
    const std::int32_t first_query = map.groups[site.batch].first_query;
    map.restore(site);
    return modifiers(score, site, first_query);
  }
};

/// The tile source in which each group has its region's keys.
template <class Source>
struct GroupSource {
  using Value = typename Source::Value;
  using Space = typename Source::Space;

  RegionKeys<Source> whole;
  const Group* groups;
  SourceShape extents;

  SourceShape shape() const { return extents; }
  ATTN_HD std::int32_t count(Head head) const { return groups[head.batch].keys; }

  ATTN_HD std::int32_t position(Head head, std::int32_t index) const {
    const Group& group = groups[head.batch];
    return whole.source.position(group.head, group.first_key + index);
  }
  ATTN_HD Range position_range(Head head, Range indices) const {
    return {position(head, indices.min), position(head, indices.max)};
  }

  ATTN_HD Real<Value> key(Head head, std::int32_t index, std::int32_t channel) const {
    return whole.key(groups[head.batch].head, groups[head.batch].first_key + index, channel);
  }
  ATTN_HD Real<Value> value(Head head, std::int32_t index, std::int32_t channel) const {
    return whole.value(groups[head.batch].head, groups[head.batch].first_key + index, channel);
  }

  ATTN_HD const Value* key_row(Head head, std::int32_t index) const {
    return whole.key_row(groups[head.batch].head, groups[head.batch].first_key + index);
  }
  ATTN_HD const Value* value_row(Head head, std::int32_t index) const {
    return whole.value_row(groups[head.batch].head, groups[head.batch].first_key + index);
  }

  ATTN_HD std::int64_t key_row_stride() const {
    return whole.rotated.given() ? whole.rotated.stride(2) : row_stride_of<true>(whole.source);
  }
  ATTN_HD std::int64_t value_row_stride() const { return row_stride_of<false>(whole.source); }
};

/// `queries` is [groups, 1, size, dim], already rotated, and `positions` is [groups, 1, size]. It has no
/// sinks.
template <class C, class T, class Space>
auto grouped_call(const Regions<C>& regions, const GroupMap& map, View<const T, Space> queries,
                  View<const std::int32_t, Space> positions) {
  const C& call = regions.call();
  const Problem& p = call.problem;
  const std::int64_t groups = queries.extent(0);
  const auto score = [&] {
    if constexpr (decltype(call.modifiers)::kNone) {
      return NoModifier{};
    } else {
      return GroupModifiers<decltype(call.modifiers)>{call.modifiers, map};
    }
  }();
  return Call<GroupSource<typename C::Source>, NoRotation, GroupMask<decltype(call.mask)>,
              Modifiers<std::remove_const_t<decltype(score)>, NoModifier>>{
      {.problem = {groups, 1, 1, map.size, regions.most_keys(), p.dim, p.value_dim, p.length},
       .q = queries,
       .q_positions = {positions},
       .q_at_end = false,
       .rotate_keys = false,
       .scale = call.scale,
       .sinks = {}},
      {regions.keys(), map.groups, {groups, 1, regions.most_keys(), p.dim, p.value_dim}},
      {},
      {{call.mask, map}},
      {score, {}, false}};
}

}  // namespace attn::detail
