#pragma once

#include <cmath>
#include <cstdint>

#include "attn/cache/counts.hpp"
#include "attn/cache/source.hpp"
#include "attn/cache/token_numbers.hpp"
#include "attn/core/math.hpp"
#include "attn/select/detail/row_product.hpp"
#include "attn/select/quest/page_bounds.hpp"
#include "attn/select/top_k.hpp"

namespace attn::detail {

/// max(q min, q max) is q min where q is negative and else q max. So the mean over a group is one product of
/// a page's bounds with the means of the queries' negative and positive parts.
template <class R, class Space>
struct FoldQueries {
  View<const R, Space> rotated;  ///< [batch, heads, 1, dim]
  View<R, Space> folded;         ///< [batch, kv_heads, 2 * dim]
  R sign;                        ///< the scale's

  ATTN_HD void operator()(std::int64_t i) const {
    const std::int64_t dim = rotated.extent(3);
    const std::int64_t group = rotated.extent(1) / folded.extent(1);
    const Place at = place_of(i, folded.extent(1), dim);
    R below = 0;
    R above = 0;
    for (std::int64_t member = 0; member < group; ++member) {
      const R q = sign * *rotated.at(at.batch, at.head * group + member, 0, at.token);
      (q < 0 ? below : above) += q;
    }
    *folded.at(at.batch, at.head, at.token) = below / static_cast<R>(group);
    *folded.at(at.batch, at.head, dim + at.token) = above / static_cast<R>(group);
  }
};

template <class T, class Space>
struct ScorePage {
  View<const T, Space> bounds;
  View<const Real<T>, Space> folded;
  PerHead<Space> counts;
  std::int32_t page;
  View<float, Space> scores;

  ATTN_HD void operator()(std::int64_t i) const {
    const Place at = place_of(i, scores.extent(1), scores.extent(2));
    float& score = *scores.at(at.batch, at.head, at.token);
    score = -kInfinity<float>;  // below every page that a short head has
    if (at.token >= older_pages(counts({at.batch, at.head}), page)) return;
    const auto bound = static_cast<float>(
        row_product(bounds.at(at.batch, at.head, at.token), folded.at(at.batch, at.head), bounds.extent(3)));
    score = std::isnan(bound) ? kInfinity<float> : (bound < kLowest<float> ? kLowest<float> : bound);
  }
};

template <class Space>
struct ListPickedToken {
  View<const std::int32_t, Space> best;  ///< [batch, kv_heads, pages], rising
  PerHead<Space> counts;
  Positions<Space> held_positions;
  std::int32_t page;
  View<std::int32_t, Space> indices;
  View<std::int32_t, Space> positions;

  ATTN_HD void operator()(Head head, std::int32_t i) const {
    const std::int32_t count = counts(head);
    const std::int64_t older = older_pages(count, page);
    const std::int64_t taken = smaller(older, best.extent(2));
    const std::int64_t nth = i / page;
    const std::int64_t number = nth < taken ? *best.at(head.batch, head.kv_head, nth) : older + nth - taken;
    const auto index = static_cast<std::int32_t>(number * page + i % page);
    const bool is_held = index < count;
    *indices.at(head.batch, head.kv_head, i) = is_held ? index : 0;
    *positions.at(head.batch, head.kv_head, i) =
        is_held ? held_positions(head.batch, head.kv_head, index) : 0;
  }
};

/// The tokens of the pages that one query reads.
template <class Space>
struct PickedTokens {
  Tensor<std::int32_t, Space> indices;  ///< [batch, kv_heads, the largest count], rising
  Tensor<std::int32_t, Space> positions;
  Counts<Space> counts;

  /// A source of these tokens alone, which borrows both this and the memory of `all`.
  template <class Source>
  Source of(Source all) const {
    HeldTokens<Space>& held = all;
    held.extents.keys = counts.most();
    held.counts = counts.view();
    held.positions = {positions.view()};
    held.picks = indices.view();
    return all;
  }
};

/// The bound on the mean logit of each KV head's queries, unscaled, for each page before the newest.
template <class B, class T, class Space>
Tensor<float, Space> score_pages(const B& backend, View<const T, Space> bounds,
                                 View<const Real<T>, Space> rotated_queries, double scale,
                                 const Counts<Space>& held, std::int64_t page) {
  const std::int64_t dim = rotated_queries.extent(3);
  auto folded = unfilled<Real<T>>(backend, {held.batch(), held.kv_heads(), 2 * dim});
  backend.for_each(held.heads() * dim, rotated_queries.extent(1) / held.kv_heads(),
                   FoldQueries<Real<T>, Space>{rotated_queries, folded.view(), Real<T>(scale < 0 ? -1 : 1)});
  auto scores = unfilled<float>(backend, {held.batch(), held.kv_heads(), older_pages(held.most(), page)});
  backend.for_each(scores.size(), dim / 2,
                   ScorePage<T, Space>{bounds, folded.view(), held.view(), static_cast<std::int32_t>(page),
                                       scores.view()});
  return scores;
}

/// The `count` best pages of each head, rising. No score is NaN, so unlike `top_k` it need not wait.
template <class B, class Space>
Tensor<std::int32_t, Space> best_pages(const B& backend, const Tensor<float, Space>& scores,
                                       std::int64_t count) {
  auto best = unfilled<std::int32_t>(backend, {scores.extent(0), scores.extent(1), count});
  if (count == 0) return best;
  const auto pages = static_cast<std::int32_t>(scores.extent(2));
  rank(backend, Ranking<Space>{.scores = scores.view(),
                               .each = {pages, static_cast<std::int32_t>(count), 0, pages},
                               .indices = best.data(),
                               .room = count});
  return best;
}

/// The tokens of each head's `best` pages and of its newest. Their count does not depend on which won, so
/// the host knows it.
template <class B, class Space>
PickedTokens<Space> tokens_of_pages(const B& backend, const Tensor<std::int32_t, Space>& best,
                                    const Counts<Space>& held, Positions<Space> positions,
                                    std::int64_t page) {
  const auto counts = Counts<Space>::of(backend, held.batch(), held.kv_heads(), [&](std::int64_t head) {
    return held[head] - page * larger<std::int64_t>(older_pages(held[head], page) - best.extent(2), 0);
  });
  const Shape shape{held.batch(), held.kv_heads(), counts.most()};
  PickedTokens<Space> picked{unfilled<std::int32_t>(backend, shape), unfilled<std::int32_t>(backend, shape),
                             counts};
  for_each_token(backend, shape,
                 ListPickedToken<Space>{best.view(), held.view(), positions, static_cast<std::int32_t>(page),
                                        picked.indices.view(), picked.positions.view()});
  return picked;
}

}  // namespace attn::detail
