#pragma once

#include <cstdint>

#include "attn/approx/recurrence/loop_tables.hpp"
#include "attn/core/macros.hpp"

namespace attn::detail::recurrence {

/// The recurrent form, for each query head and column. Chunks are single keys, and `states` holds one state
/// for each query head.
template <class A, class T>
struct Recur {
  T t;

  ATTN_HD void operator()(std::int64_t i) const {
    const std::int64_t query_head = i / t.columns();
    const std::int64_t column = i % t.columns();
    const std::int64_t group = t.problem.heads / t.problem.kv_heads;
    const std::int64_t head = query_head / group;
    A* const sums = t.states + query_head * t.state_size() + column;
    std::int64_t taken = -1;
    float peak = 0;
    for (std::int64_t row = query_head * t.problem.queries; row < (query_head + 1) * t.problem.queries;
         ++row) {
      if (t.reach[row] <= 0) continue;
      advance(head, column, sums, t.reach[row], taken, peak);
      A sum = 0;
      for (std::int64_t f = 0; f < t.features; ++f)
        sum += t.queries[row * t.features + f] * sums[f * t.columns()];
      t.totals[row * t.columns() + column] = sum;
    }
    if (query_head % group != 0 || t.sums_after == nullptr) return;
    advance(head, column, sums, t.problem.keys, taken, peak);
    for (std::int64_t f = 0; f < t.features; ++f)
      t.hand_on(head, f * t.columns() + column, sums[f * t.columns()], peak);
  }

  /// Takes keys until there are `wanted`. A query that comes out of order makes it start again.
  ATTN_HD void advance(std::int64_t head, std::int64_t column, A* sums, std::int64_t wanted,
                       std::int64_t& taken, float& peak) const {
    if (taken < 0 || taken > wanted) {
      for (std::int64_t f = 0; f < t.features; ++f)
        sums[f * t.columns()] = t.first_sum(head, f * t.columns() + column);
      peak = t.first_peak(head);
      taken = 0;
    }
    for (; taken < wanted; ++taken) {
      const std::int64_t at = head * t.problem.keys + taken;
      const Trace key = t.traces[at];
      const A kept = T::left_of(1, peak, key);
      peak = T::peak_at(key, peak);
      const A value = T::weight(0, key.level, 0, peak) * t.values[at * t.columns() + column];
      for (std::int64_t f = 0; f < t.features; ++f) {
        A& sum = sums[f * t.columns()];
        sum = (key.opened >= 0 ? 0 : kept * sum) + t.keys[at * t.features + f] * value;
      }
    }
  }
};

}  // namespace attn::detail::recurrence
