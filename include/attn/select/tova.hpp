#pragma once

#include <cstdint>

#include "attn/cache/needs.hpp"
#include "attn/core/macros.hpp"
#include "attn/select/budget.hpp"

namespace attn::select {

/// Keeps the newest token and what it attends to. A layer's heads all keep the same tokens.
///
/// Score: the newest query's attention weight, averaged over all heads of the layer. A head that no longer
/// holds the token gives it 0.
///
/// Paper: Oren et al., "Transformers are Multi-State RNNs", 2024, arXiv:2401.06104.
///
/// Pitfall: nothing accumulates; earlier queries do not count.
struct Tova {
  static Needs needs() { return {.queries = 1, .recent_mass = true, .keys_and_values = false}; }
  static Protected protect(std::int64_t /*budget*/) { return {.last = 1}; }

  ATTN_HD float operator()(const auto& token) const {
    float sum = 0;
    for (std::int32_t head = 0; head < token.kv_heads(); ++head) {
      const std::int32_t index = token.index_in(head);
      if (index >= 0) sum += token.at(head, index).recent_mass();
    }
    return sum / static_cast<float>(token.kv_heads());
  }
};

}  // namespace attn::select
