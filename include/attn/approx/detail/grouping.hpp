#pragma once

#include <cstdint>

#include "attn/approx/detail/grouped_call.hpp"
#include "attn/approx/detail/picks.hpp"

// A counting sort of a slab's picks, in loops that need no atomics. A bucket is one head's queries that
// picked one region.

namespace attn::detail {

template <class Space>
struct CountBucket {
  View<std::int32_t, Space> ranks;
  std::int64_t group_size;
  std::int32_t* groups;

  ATTN_HD void operator()(std::int64_t bucket) const {
    const std::int64_t queries = ranks.extent(2);
    const std::int32_t* const own = ranks.data() + bucket * queries;
    std::int32_t members = 0;
    std::int64_t i = 0;
    for (; i < queries / 16 * 16; ++i) members += own[i] != 0 ? 1 : 0;  // -O2 vectorises only whole runs
    for (; i < queries; ++i) members += own[i] != 0 ? 1 : 0;
    groups[bucket] = static_cast<std::int32_t>(ceil_div(members, group_size));
  }
};

/// Turns each bucket's number of groups into its first group. The total follows them.
struct NumberGroups {
  std::int32_t* groups;
  std::int64_t buckets;

  ATTN_HD void operator()(std::int64_t /*only*/) const {
    std::int32_t total = 0;
    for (std::int64_t bucket = 0; bucket < buckets; ++bucket) {
      const std::int32_t own = groups[bucket];
      groups[bucket] = total;
      total += own;
    }
    groups[buckets] = total;
  }
};

template <class C, class R = Real<typename C::Value>>
struct FillBucket {
  C call;
  RegionKeys<typename C::Source> keys;
  Slab slab;
  Picks<R, typename C::Space> picks;
  const std::int32_t* first_groups;
  std::int64_t group_size;
  Group* groups;
  std::int32_t* members;

  ATTN_HD void operator()(std::int64_t bucket) const {
    if (first_groups[bucket] == first_groups[bucket + 1]) return;
    const std::int64_t first_row = bucket / keys.regions() * slab.queries;
    const Site first = slab.query(call, first_row);
    const std::int32_t* const ranks = picks.ranks.data() + bucket * slab.queries;
    auto slot = static_cast<std::int32_t>(first_groups[bucket] * group_size);
    for (std::int32_t query = 0; query < slab.queries; ++query) {
      if (ranks[query] == 0) continue;
      picks.lists.at(first_row + query)[ranks[query] - 1].slot = slot;
      members[slot++] = first.q_index + query;
    }

    const Head head{first.batch, first.kv_head};
    const Range held = keys.keys_of(head, static_cast<std::int32_t>(bucket % keys.regions()));
    for (std::int32_t group = first_groups[bucket]; group < first_groups[bucket + 1]; ++group) {
      const auto queries = static_cast<std::int32_t>(smaller(slot - group * group_size, group_size));
      groups[group] = {head, first.head, held.min, held.max - held.min + 1, call.first_query(head), queries};
    }
    // The last query fills its group, so that policies see only real sites.
    for (; slot < first_groups[bucket + 1] * group_size; ++slot) members[slot] = members[slot - 1];
  }
};

template <class C, class T = typename C::Value>
struct GatherQuery {
  static constexpr std::int64_t kRun = 16;

  C call;
  View<const T, typename C::Space> queries;
  GroupMap map;
  T* gathered;
  std::int32_t* positions;

  ATTN_HD ATTN_DETAIL_INLINE void operator()(std::int64_t slot, Lane lane) const {
    const Group group = map.groups[static_cast<std::int32_t>(slot) / static_cast<std::int32_t>(map.size)];
    const std::int32_t index = map.members[slot];
    const std::int64_t dim = queries.extent(3);
    const std::int64_t stride = queries.stride(3);
    const T* const from = queries.at(group.head.batch, group.query_head, index);
    T* const to = gathered + slot * dim;
    std::int64_t c = lane.first;
    for (; lane.step == 1 && stride == 1 && c + kRun <= dim; c += kRun) {
      ATTN_DETAIL_INDEPENDENT
      for (std::int64_t i = 0; i < kRun; ++i) to[c + i] = from[c + i];
    }
    for (; c < dim; c += lane.step) to[c] = from[c * stride];
    if (lane.first == 0) positions[slot] = call.query_position(group.head, group.query_head, index);
  }
};

}  // namespace attn::detail
