#pragma once

#include <algorithm>
#include <cstdint>

#include "attn/cache/needs.hpp"
#include "attn/core/macros.hpp"
#include "attn/select/budget.hpp"

namespace attn::select {

/// Keeps the first `sinks` tokens, where models park spare attention, and the latest ones.
///
/// Positions count within the cache, so that they never pass the model's trained length; `renumber =
/// false` uses text positions. The budget includes the token being decoded.
///
/// Paper: Xiao et al., "Efficient Streaming Language Models with Attention Sinks", 2023, arXiv:2309.17453.
///
/// Pitfall: the query must be renumbered along with the keys.
struct StreamingLlm {
  std::int64_t sinks = 4;
  bool renumber = true;

  Needs needs() const { return {.renumber = renumber, .keys_and_values = false}; }
  Protected protect(std::int64_t budget) const { return {sinks, std::max<std::int64_t>(1, budget - sinks)}; }
  static bool evicts_first() { return true; }

  /// The protected tokens fill the budget, so scores decide nothing.
  ATTN_HD float operator()(const auto& /*token*/) const { return 0; }
};

}  // namespace attn::select
