#pragma once

#include <cstdint>

#include "attn/analysis/detail/keys.hpp"
#include "attn/core/call.hpp"
#include "attn/core/rotate_call.hpp"
#include "attn/ops/reindexed.hpp"

namespace attn::detail::analysis {

/// Restores the indices of queries that start at `first`.
struct LaterQueries {
  std::int32_t first;

  ATTN_HD ATTN_DETAIL_INLINE void restore(Site& site) const { site.q_index += first; }
  ATTN_HD void restore(TileBounds& tile) const {
    tile.q_index = {tile.q_index.min + first, tile.q_index.max + first};
  }
};

/// A whole call's modifiers, as one modifier of a block of its queries.
template <class Whole>
struct ModifyAsWhole {
  Whole modifiers;
  LaterQueries map;
  const std::int32_t* key_counts;
  std::int64_t kv_heads;
  std::int32_t queries;

  template <class Score>
  ATTN_HD ATTN_DETAIL_INLINE Score operator()(Score score, Site site) const {
    map.restore(site);
    return modifiers(score, site, key_counts[site.batch * kv_heads + site.kv_head] - queries);
  }
};

template <class C>
struct ListQuery {
  C call;
  std::int32_t* positions;

  ATTN_HD void operator()(std::int64_t row) const {
    const Place at = place_of(row, call.problem.heads, call.problem.queries);
    positions[row] = call.query_site(at.batch, at.head, at.token).q_pos;
  }
};

/// Cuts a call into calls of a few queries each, whose logits are those of the whole. Queries and keys are
/// rotated once for them all.
template <class C>
class QueryBlocks {
  using R = Real<typename C::Value>;
  using Space = typename C::Space;

 public:
  template <class B>
  QueryBlocks(const B& backend, const C& call)
      : call_(call), tables_(key_tables(backend, call.source, call.problem)) {
    const Problem& p = call.problem;
    queries_ = unfilled<R>(backend, call.q.shape());
    keys_ = unfilled<R>(backend, {p.batch, p.kv_heads, p.keys, p.dim});
    positions_ = unfilled<std::int32_t>(backend, {p.batch, p.heads, p.queries});
    rotate_queries_into(backend, call, queries_.view());
    rotate_keys_into(backend, call, keys_.view());
    backend.for_each(positions_.size(), 8, ListQuery<C>{call, positions_.data()});
  }

  auto block(std::int64_t first, std::int64_t count) const {
    const LaterQueries map{static_cast<std::int32_t>(first)};
    CallFacts<R, Space> facts{.problem = call_.problem,
                              .q = queries_.view().slice(2, first, count),
                              .q_positions = {positions_.view().slice(2, first, count)},
                              .q_at_end = false,
                              .rotate_keys = false,
                              .scale = call_.scale,
                              .sinks = call_.sinks};
    facts.problem.queries = count;
    facts.problem.value_dim = 0;
    const DenseSource<R, Space> source{
        .keys = keys_, .positions = {tables_.positions}, .counts = tables_.counts};
    const Reindexed<decltype(call_.mask), LaterQueries> mask{call_.mask, map};
    auto score = modifier(map);
    return Call<DenseSource<R, Space>, NoRotation, Reindexed<decltype(call_.mask), LaterQueries>,
                Modifiers<decltype(score), NoModifier>>{facts, source, {}, mask, {score, {}, false}};
  }

 private:
  auto modifier([[maybe_unused]] LaterQueries map) const {
    if constexpr (decltype(call_.modifiers)::kNone) {
      return NoModifier{};
    } else {
      return ModifyAsWhole<decltype(call_.modifiers)>{call_.modifiers, map, tables_.counts.data(),
                                                      call_.problem.kv_heads,
                                                      static_cast<std::int32_t>(call_.problem.queries)};
    }
  }

  C call_;
  KeyTables<Space> tables_;
  Tensor<R, Space> queries_;
  Tensor<R, Space> keys_;
  Tensor<std::int32_t, Space> positions_;
};

}  // namespace attn::detail::analysis
