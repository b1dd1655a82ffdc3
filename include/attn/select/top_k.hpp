#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <type_traits>

#include "attn/core/ranking.hpp"
#include "attn/core/tensor.hpp"
#include "attn/core/transfer.hpp"
#include "attn/select/budget.hpp"

namespace attn {

namespace detail {

/// Finds the cut that drops `dropped` of `count` scores, a byte at a time: linear, and without memory of its
/// own.
ATTN_HD inline Cut find_cut(const float* scores, std::int64_t stride, std::int64_t count,
                            std::int32_t dropped) {
  Cut cut{0, dropped};
  for (int shift = 24; shift >= 0; shift -= 8) {
    std::int32_t histogram[256] = {};
    for (std::int64_t i = 0; i < count; ++i) {
      const std::uint32_t key = sort_key(scores[i * stride]);
      if ((key ^ cut.key) >> shift <= 0xFFU) ++histogram[(key >> shift) & 0xFFU];
    }
    cut.refine(shift, [&histogram](std::uint32_t digit) { return histogram[digit]; });
  }
  return cut;
}

template <class Space>
struct RankHead {
  Ranking<Space> ranking;

  ATTN_HD void operator()(std::int64_t head) const {
    const float* const row = ranking.row(head);
    const std::int64_t stride = ranking.scores.stride(2);
    Cut cut = find_cut(row + ranking.begin * stride, stride, ranking.end - ranking.begin,
                       ranking.tokens() - ranking.kept);
    std::int32_t* out = ranking.indices + head * ranking.kept;
    for (std::int32_t i = 0; i < ranking.tokens(); ++i) {
      if (std::isnan(row[i * stride])) {
        ranking.nan_after[head] = i + 1;
        return;
      }
      const std::uint32_t key = sort_key(row[i * stride]);
      const bool safe = i < ranking.begin || i >= ranking.end;
      if (safe || key > cut.key || (key == cut.key && cut.dropped_ties-- <= 0)) *out++ = i;
    }
  }
};

}  // namespace detail

namespace select {

/// For scores [batch, kv_heads, tokens], the indices of each head's `budget` survivors, in time order: the
/// protected tokens and the best of the others. Ties keep the more recent token; a NaN is an error.
template <Backend B>
auto top_k(const B& backend, std::type_identity_t<View<const float, typename B::Space>> scores,
           std::int64_t budget, Protected safe = {}) {
  if (scores.rank() != 3 || scores.extent(2) > INT32_MAX) {
    detail::fail<ShapeError>("top_k: scores is ", scores.shape(),
                             "; expected [batch, kv_heads, tokens] with at most ", INT32_MAX, " tokens");
  }
  const std::int64_t heads = scores.extent(1);
  const std::int64_t held = scores.extent(2);
  const std::int64_t kept = std::min(Count{budget}.tokens(held), held);
  detail::check_budget("top_k", held, kept, safe);
  const std::int64_t begin = std::min(safe.first, held);
  const std::int64_t end = std::max(begin, held - safe.last);

  auto indices = zeros<std::int32_t>(backend, {scores.extent(0), heads, kept});
  auto nan_after = zeros<std::int32_t>(backend, {scores.extent(0) * heads});
  const detail::Ranking<typename B::Space> ranking{scores,
                                                   static_cast<std::int32_t>(begin),
                                                   static_cast<std::int32_t>(end),
                                                   static_cast<std::int32_t>(kept),
                                                   indices.data(),
                                                   nan_after.data()};
  if constexpr (requires { backend.top_k(ranking); }) {
    backend.top_k(ranking);
  } else {
    backend.for_each(ranking.heads(), 5 * held, detail::RankHead<typename B::Space>{ranking});
  }

  const auto found = to_host(backend, nan_after);
  for (std::int64_t head = 0; head < found.size(); ++head) {
    if (found(head) == 0) continue;
    detail::fail<ArgumentError>("top_k: token ", found(head) - 1, " of KV head ", head % heads,
                                " in sequence ", head / heads,
                                " has the score NaN; expected a number. A scorer reads NaN where it "
                                "uses something that its needs() does not ask for");
  }
  return indices;
}

}  // namespace select
}  // namespace attn
