#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <type_traits>
#include <utility>
#include <vector>

#include "attn/cache/selection.hpp"
#include "attn/core/lend.hpp"
#include "attn/core/ranking.hpp"
#include "attn/core/tensor.hpp"
#include "attn/core/transfer.hpp"
#include "attn/ops/checks.hpp"
#include "attn/select/budget.hpp"

namespace attn {

namespace detail {

/// Finds a head's cut a byte at a time: linear, and without memory of its own.
ATTN_HD inline Cut find_cut(const float* scores, std::int64_t stride, const Quota& quota) {
  Cut cut = quota.first_cut();
  for (int shift = 24; quota.is_counted() && shift >= 0; shift -= 8) {
    std::int32_t histogram[256] = {};
    for (std::int64_t i = quota.begin; i < quota.end; ++i) {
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
    const Quota quota = ranking.quota(head);
    Cut cut = find_cut(row, stride, quota);
    std::int32_t kept = 0;
    for (std::int32_t i = 0; i < quota.held; ++i) {
      if (ranking.verdicts != nullptr && std::isnan(row[i * stride])) return ranking.report(head, -1 - i);
      const std::uint32_t key = sort_key(row[i * stride]);
      if (quota.protects(i) || key > cut.key || (key == cut.key && cut.dropped_ties-- <= 0))
        ranking.keep(head, kept++, i);
    }
    ranking.report(head, kept);
  }
};

/// Runs a ranking without waiting for it.
template <class B, class Space>
void rank(const B& backend, const Ranking<Space>& ranking) {
  if constexpr (requires { backend.top_k(ranking); }) {
    backend.top_k(ranking);
  } else {
    backend.for_each(ranking.heads(), 5 * ranking.scores.extent(2), RankHead<Space>{ranking});
  }
}

using Quotas = std::vector<Quota>;

/// The same with a quota for each head.
template <class B, class Space>
void rank(const B& backend, Ranking<Space> ranking, const Quotas& quotas) {
  if (quotas.empty()) return;
  const auto tables = lender(backend);
  ranking.each = quotas.front();
  if (std::count(quotas.begin(), quotas.end(), ranking.each) < ranking.heads())
    ranking.quotas = lend(tables, quotas);
  rank(backend, ranking);
}

/// `budget` may be `Quota::kPositive`.
inline Quota checked_quota(const char* operation, std::int64_t held, std::int64_t budget,
                           select::Protected safe) {
  check_budget(operation, held, budget == Quota::kPositive ? held : budget, safe);
  const std::int64_t begin = std::min(safe.first, held);
  return {static_cast<std::int32_t>(held), static_cast<std::int32_t>(std::min(budget, held)),
          static_cast<std::int32_t>(begin), static_cast<std::int32_t>(std::max(begin, held - safe.last))};
}

/// The most that any head may keep.
inline std::int64_t room_for(const Quotas& quotas) {
  std::int32_t room = 0;
  for (const Quota& quota : quotas) room = std::max(room, quota.is_counted() ? quota.kept : quota.held);
  return room;
}

/// Ranks, and waits. `verdicts` has one for each head, and may hold an earlier ranking's NaNs.
template <class B, class Space>
Selection<Space> survivors(const char* operation, const B& backend, View<const float, Space> scores,
                           const Quotas& quotas, Tensor<std::int32_t, Space> verdicts) {
  const std::int64_t heads = scores.extent(1);
  const std::int64_t room = room_for(quotas);
  Selection<Space> kept{zeros<std::int32_t>(backend, {scores.extent(0), heads, room}), {}};
  rank(backend,
       Ranking<Space>{
           .scores = scores, .indices = kept.indices.data(), .room = room, .verdicts = verdicts.data()},
       quotas);

  kept.counts = move_to_host(backend, std::move(verdicts));
  std::int32_t most = 0;
  for (std::int64_t head = 0; head < kept.counts.size(); ++head) {
    const std::int32_t verdict = kept.counts.data()[head];
    if (verdict < 0) {
      fail<ArgumentError>(
          operation, ": token ", -1 - verdict, " of KV head ", head % heads, " in sequence ", head / heads,
          " has the score NaN; expected a number. A scorer reads NaN for what its needs() does "
          "not ask for, and on a device for recent mass under a policy that reads q_index");
    }
    most = std::max(most, verdict);
  }
  if (most < room) kept.indices = cast<std::int32_t>(backend, kept.indices.view().slice(2, 0, most));
  return kept;
}

template <class B>
auto blank_verdicts(const B& backend, const Shape& scores) {
  return zeros<std::int32_t>(backend, {scores[0], scores[1]});
}

template <class B>
using ScoresFor = std::type_identity_t<View<const float, typename B::Space>>;

inline void check_scores(const Shape& scores) {
  if (scores.rank() != 3 || scores[2] > INT32_MAX) {
    fail<ShapeError>("top_k: scores is ", scores, "; expected [batch, kv_heads, tokens] with at most ",
                     INT32_MAX, " tokens");
  }
}

}  // namespace detail

namespace select {

/// For scores [batch, kv_heads, tokens], the indices of each head's `budget` survivors, in time order: the
/// protected tokens and the best of the others. Ties keep the more recent token; a NaN is an error.
template <Backend B>
auto top_k(const B& backend, detail::ScoresFor<B> scores, std::int64_t budget, Protected safe = {}) {
  detail::check_scores(scores.shape());
  const detail::Quotas quotas(
      static_cast<std::size_t>(scores.extent(0) * scores.extent(1)),
      detail::checked_quota("top_k", scores.extent(2), Count{budget}.tokens(0), safe));
  return detail::survivors("top_k", backend, scores, quotas, detail::blank_verdicts(backend, scores.shape()))
      .indices;
}

/// The same for ragged heads. `counts`, [batch, kv_heads] on the host, says how many scores each has.
template <Backend B>
auto top_k(const B& backend, detail::ScoresFor<B> scores, View<const std::int32_t> counts,
           std::int64_t budget, Protected safe = {}) {
  detail::check_scores(scores.shape());
  detail::check_shape("top_k", "counts", counts.shape(), {scores.extent(0), scores.extent(1)});
  detail::Quotas quotas;
  for (const std::int32_t held : to_host(counts)) {
    if (held < 0 || held > scores.extent(2))
      detail::fail<ArgumentError>("top_k: counts holds ", held, "; expected 0 to ", scores.extent(2));
    quotas.push_back(detail::checked_quota("top_k", held, Count{budget}.tokens(0), safe));
  }
  return detail::survivors("top_k", backend, scores, quotas, detail::blank_verdicts(backend, scores.shape()));
}

}  // namespace select
}  // namespace attn
