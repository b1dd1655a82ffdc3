#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "attn/core/error.hpp"
#include "attn/core/loop.hpp"
#include "attn/core/tensor.hpp"
#include "attn/ops/checks.hpp"

namespace attn::select {

/// What becomes of each new token of each KV head: [batch, kv_heads, tokens], on the host.
struct DmcDecisions {
  Tensor<float> merge;   ///< alpha: 1 merges it into the last entry and 0 appends it; between, if relaxed
  Tensor<float> weight;  ///< omega, above 0
};

/// One sequence's decisions, counted. Add up those of a model's layers.
struct DmcTally {
  double appends = 0;  ///< the sum of 1 - alpha
  std::int64_t decisions = 0;

  DmcTally& operator+=(const DmcTally& other) {
    appends += other.appends;
    decisions += other.decisions;
    return *this;
  }
};

/// What DMC's training adds to the language loss, for a target compression `ratio`.
///
/// Formula: max(0, appends - decisions / ratio) / decisions.
///
/// Pitfall: counting merges in place of appends is right only at a ratio of 2.
inline double dmc_loss(const DmcTally& tally, double ratio) {
  if (!std::isfinite(ratio) || ratio < 1)
    detail::fail<ArgumentError>("dmc_loss: ratio is ", ratio, "; expected a finite number of 1 or more");
  const auto all = static_cast<double>(tally.decisions);
  const bool is_possible = tally.appends >= 0 && tally.appends <= all;
  if (!is_possible) {
    detail::fail<ArgumentError>("dmc_loss: appends is ", tally.appends, "; expected 0 to the ",
                                tally.decisions, " decisions");
  }
  return all == 0 ? 0 : std::max(0.0, tally.appends - all / ratio) / all;
}

/// The target ratio at a step of training: it rises linearly from 1 to `last` in `steps` steps, and stays.
inline double dmc_ratio(std::int64_t step, std::int64_t steps, double last = 4) {
  if (step < 0 || steps < 1 || !std::isfinite(last) || last < 1) {
    detail::fail<ArgumentError>("dmc_ratio: step is ", step, ", steps is ", steps, " and last is ", last,
                                "; expected 0 or more, 1 or more, and a finite 1 or more");
  }
  return 1 + (last - 1) * static_cast<double>(std::min(step, steps)) / static_cast<double>(steps);
}

}  // namespace attn::select

namespace attn::detail {

inline void check_decisions(const select::DmcDecisions& given, const Shape& tokens, bool is_relaxed) {
  check_shape("Dmc", "merge", given.merge.shape(), tokens);
  check_shape("Dmc", "weight", given.weight.shape(), tokens);
  for (std::int64_t i = 0; i < given.merge.size(); ++i) {
    const float merge = given.merge.data()[i];
    const float weight = given.weight.data()[i];
    const bool is_decision = is_relaxed ? merge >= 0 && merge <= 1 : merge == 0 || merge == 1;
    if (is_decision && std::isnormal(weight) && weight > 0) continue;
    const Place at = place_of(i, tokens[1], tokens[2]);
    fail<ArgumentError>("Dmc: token ", at.token, " of KV head ", at.head, " in sequence ", at.batch,
                        " has merge ", merge, " and weight ", weight, "; expected ",
                        is_relaxed ? "0 to 1" : "0 or 1", ", and a finite weight above 0");
  }
}

}  // namespace attn::detail
