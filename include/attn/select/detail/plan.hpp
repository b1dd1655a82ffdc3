#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include "attn/cache/counts.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/shape.hpp"
#include "attn/select/budget.hpp"
#include "attn/select/scorer.hpp"
#include "attn/select/top_k.hpp"

namespace attn::detail {

/// What a budget comes to for one layer's heads.
struct Plan {
  /// For each head. If heads pool their budgets, it is what each keeps before they compete.
  Quotas heads;

  /// For each sequence, only if its heads compete: what they keep together.
  Quotas pools;

  ATTN_DETAIL_ON_USE
  bool may_evict() const {
    const Quotas& deciding = pools.empty() ? heads : pools;
    return std::any_of(deciding.begin(), deciding.end(),
                       [](const Quota& one) { return one.kept < one.held; });
  }
};

/// One head's budget, and what is protected at it.
struct Allowance {
  std::int64_t tokens;
  select::Protected safe;
};

template <class Scorer>
Allowance allowance(const char* operation, const Scorer& scorer, const select::AnyBudget& budget,
                    std::optional<std::int32_t> layer, std::int64_t held, std::int64_t text_length) {
  if (layer && *layer < 0) fail<ArgumentError>(operation, ": the layer is ", *layer, "; expected 0 or more");
  if (!budget.is_counted()) return {Quota::kPositive, protection(scorer, 0)};
  if (!select::takes_budget(scorer)) {
    fail<ArgumentError>(operation, ": a budget came with a scorer that decides for itself how much to keep; ",
                        "expected select::NoBudget");
  }
  const std::int64_t mean = std::min(budget.mean_tokens(held), kPositionLimit);
  const select::Protected usual = protection(scorer, mean);
  const std::int64_t window = std::min(usual.first, mean) + std::min(usual.last, mean);
  const std::int64_t tokens = budget.layer_tokens(mean, layer, window, text_length);
  return {tokens, protection(scorer, tokens)};
}

/// Throws if a budget is too small for the protected tokens.
template <class Scorer, class Space>
Plan plan(const char* operation, const Scorer& scorer, const select::AnyBudget& budget,
          std::optional<std::int32_t> layer, const Counts<Space>& held, std::int64_t text_length) {
  Plan made;
  const std::int64_t heads = held.kv_heads();
  const bool is_spared = spares(scorer, layer);
  const std::optional<double> safeguard = is_spared ? std::nullopt : budget.safeguard();
  for (std::int64_t first = 0; first < held.heads(); first += heads) {
    std::int64_t total = 0;
    for (std::int64_t head = first; head < first + heads; ++head) total += held[head];
    Allowance own{};
    for (std::int64_t head = first; head < first + heads; ++head) {
      // Rounded up, so that a share of 1 covers them all.
      const std::int64_t whole = safeguard ? ceil_div(total, heads) : held[head];
      own = allowance(operation, scorer, budget, layer, whole, text_length);
      Quota quota = checked_quota(operation, held[head], is_spared ? held[head] : own.tokens, own.safe);
      if (safeguard) {
        const std::int64_t safe = quota.held - (quota.end - quota.begin);
        quota.kept =
            static_cast<std::int32_t>(std::min(std::max(safe, share_of(*safeguard, own.tokens)), held[head]));
      }
      made.heads.push_back(quota);
    }
    if (!safeguard) continue;
    if (total > INT32_MAX)
      fail<ShapeError>(operation, ": a sequence's heads hold ", total, " tokens; expected at most ",
                       INT32_MAX);
    made.pools.push_back(checked_quota(operation, total, heads * own.tokens, {}));
  }
  return made;
}

}  // namespace attn::detail
