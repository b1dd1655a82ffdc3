#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstdint>

#include "attn/core/error.hpp"

namespace attn::select {

/// Says how many of `held` tokens each head keeps, protected ones included.
template <class B>
concept Budget = requires(const B& budget, std::int64_t held) {
  { budget.tokens(held) } -> std::convertible_to<std::int64_t>;
};

/// A fixed number of tokens.
struct Count {
  std::int64_t count;

  std::int64_t tokens(std::int64_t /*held*/) const {
    if (count < 1)
      detail::fail<ArgumentError>("select::Count: the budget is ", count, " tokens; expected 1 or more");
    return count;
  }
};

/// The share of the tokens that is kept, rounded down, and never less than one token.
///
/// Pitfall: 100 * (1 - 0.9) is just below 10 in double, so a plain floor would keep 9.
struct Share {
  double kept;

  std::int64_t tokens(std::int64_t held) const {
    const bool valid = kept > 0 && kept <= 1;
    if (!valid) {
      detail::fail<ArgumentError>("select::Share: the budget is ", kept,
                                  "; expected a share above 0 and at most 1");
    }
    return std::max<std::int64_t>(
        1, static_cast<std::int64_t>(std::floor(kept * static_cast<double>(held) + 1e-6)));
  }
};

/// The oldest and the newest tokens that survive whatever their scores.
struct Protected {
  std::int64_t first = 0;
  std::int64_t last = 0;
};

}  // namespace attn::select

namespace attn::detail {

/// Throws if the budget cannot hold the protected tokens. A budget that evicts nothing always can.
inline void check_budget(const char* operation, std::int64_t held, std::int64_t budget,
                         select::Protected safe) {
  if (safe.first < 0 || safe.last < 0) {
    fail<ArgumentError>(operation, ": the first ", safe.first, " and last ", safe.last,
                        " tokens are protected; expected counts of 0 or more");
  }
  if (budget < held && (safe.first > budget || safe.last > budget - safe.first)) {
    fail<ArgumentError>(operation, ": the budget is ", budget, " tokens, but the first ", safe.first,
                        " and last ", safe.last, " are protected; expected a budget that holds them");
  }
}

}  // namespace attn::detail
