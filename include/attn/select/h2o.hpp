#pragma once

#include <cstdint>

#include "attn/cache/needs.hpp"
#include "attn/core/macros.hpp"
#include "attn/select/budget.hpp"

namespace attn::select {

/// Keeps the heavy hitters: the tokens that have received the most attention. Half of the budget goes to the
/// latest tokens.
///
/// Score: the token's attention weight, summed over every query so far.
///
/// Paper: Zhang et al., "H2O", 2023, arXiv:2306.14048.
///
/// Pitfall: dividing by the number of queries that saw the token, as kvpress does, keeps other tokens.
struct H2O {
  static Needs needs() { return {.mass = true, .keys_and_values = false}; }
  static Protected protect(std::int64_t budget) { return {.last = budget / 2}; }

  ATTN_HD float operator()(const auto& token) const { return token.mass(); }
};

}  // namespace attn::select
