#pragma once

#include <cstdint>

#include "attn/cache/needs.hpp"
#include "attn/core/error.hpp"
#include "attn/core/macros.hpp"
#include "attn/select/budget.hpp"

namespace attn::select {

/// Keeps the last `window` tokens and what they attend to.
///
/// Score: the mean attention from the window's queries, pooled over `pool` neighbours so that phrases survive
/// whole. Pooling stops short of the window, pads with zeros and always divides by `pool`.
///
/// Paper: Li et al., "SnapKV", 2024, arXiv:2404.14469.
///
/// Pitfall: the window's own keys belong in the softmax, although they are not scored.
struct SnapKv {
  std::int64_t window = 32;
  std::int64_t pool = 5;
  bool max_pool = false;

  Needs needs() const {
    if (window < 1 || pool < 1 || pool % 2 == 0) {
      detail::fail<ArgumentError>("select::SnapKv: window is ", window, " and pool is ", pool,
                                  "; expected a window of 1 or more and an odd pool");
    }
    return {.queries = window, .recent_mass = true, .keys_and_values = false};
  }

  Protected protect(std::int64_t /*budget*/) const { return {.last = window}; }

  ATTN_HD float operator()(const auto& token) const {
    const auto first = static_cast<std::int32_t>(token.index() > pool / 2 ? token.index() - pool / 2 : 0);
    float sum = 0;
    float peak = 0;
    for (std::int32_t i = first; i - pool / 2 <= token.index() && i < token.count() - window; ++i) {
      const float mass = token.at(i).recent_mass();
      sum += mass;
      peak = peak >= mass ? peak : mass;
    }
    return max_pool ? peak : sum / static_cast<float>(pool);
  }
};

}  // namespace attn::select
