#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "attn/cache/token_numbers.hpp"
#include "attn/select/detail/plan.hpp"
#include "attn/select/token.hpp"
#include "attn/select/top_k.hpp"

namespace attn::detail {

/// Moves a token's number into, or back from, a pool: one row of all its sequence's tokens. They lie by
/// position and then by falling head, so that ties keep the more recent token and then the lower head.
template <class Space>
struct PoolToken {
  HeldTokens<Space> held;
  View<const float, Space> scores;  ///< absent on the way back
  View<float, Space> marks;
  View<float, Space> pools;

  ATTN_HD void operator()(Head head, std::int32_t index) const {
    if (index >= held.count(head)) return;
    float& mark = *marks.at(head.batch, head.kv_head, index);
    float& pooled = *pools.at(head.batch, 0, place(head, index));
    if (scores.given()) {
      // A token that is safe already must outrank even an infinite score.
      pooled = mark > 0 ? kNotANumber : *scores.at(head.batch, head.kv_head, index);
    } else {
      mark = pooled;
    }
  }

  ATTN_HD std::int64_t place(Head own, std::int32_t index) const {
    const std::int32_t position = held.position(own, index);
    std::int64_t before = 0;
    for (Head other{own.batch, 0}; other.kv_head < held.extents.kv_heads; ++other.kv_head) {
      const std::int32_t found = first_from(held, other, position, index);
      const bool ties = found < held.count(other) && held.position(other, found) == position;
      before += found + (ties && other.kv_head > own.kv_head ? 1 : 0);
    }
    return before;
  }
};

/// Carries out a plan. It waits for a device once.
template <class B, class Space>
Selection<Space> survivors(const char* operation, const B& backend, const HeldTokens<Space>& held,
                           View<const float, Space> scores, Plan plan) {
  auto verdicts = blank_verdicts(backend, scores.shape());
  if (plan.pools.empty()) return survivors(operation, backend, scores, plan.heads, std::move(verdicts));

  auto marks = zeros<float>(backend, scores.shape());
  rank(backend, Ranking<Space>{.scores = scores, .marks = marks.data(), .verdicts = verdicts.data()},
       plan.heads);

  std::int32_t longest = 0;
  for (const Quota& pool : plan.pools) longest = std::max(longest, pool.held);
  auto pools = zeros<float>(backend, {scores.extent(0), 1, longest});
  auto winners = zeros<float>(backend, pools.shape());
  for_each_token(backend, scores.shape(), PoolToken<Space>{held, scores, marks.view(), pools.view()});
  rank(backend, Ranking<Space>{.scores = pools.view(), .marks = winners.data()}, plan.pools);
  for_each_token(backend, scores.shape(), PoolToken<Space>{held, {}, marks.view(), winners.view()});

  for (Quota& quota : plan.heads) quota.kept = Quota::kPositive;
  return survivors(operation, backend, read_only(marks), plan.heads, std::move(verdicts));
}

template <class Space>
Selection<Space> selection_of(Tensor<std::int32_t, Space> indices, const Counts<Space>& kept) {
  Tensor<std::int32_t> counts({kept.batch(), kept.kv_heads()});
  for (std::int64_t head = 0; head < kept.heads(); ++head)
    counts.data()[head] = static_cast<std::int32_t>(kept[head]);
  return {std::move(indices), std::move(counts)};
}

template <class B, class Space>
Selection<Space> everything(const B& backend, const Counts<Space>& held) {
  auto indices = unfilled<std::int32_t>(backend, {held.batch(), held.kv_heads(), held.most()});
  for_each_token(backend, indices.shape(), PlaceToken<Space>{indices.view(), {}, {}});
  return selection_of(std::move(indices), held);
}

}  // namespace attn::detail
