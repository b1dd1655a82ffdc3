#pragma once

#include <cmath>
#include <cstdint>

#include "attn/core/loop.hpp"
#include "attn/core/math.hpp"
#include "attn/core/sink.hpp"
#include "attn/core/site.hpp"
#include "attn/core/view.hpp"

namespace attn::detail::analysis {

/// A mask that keeps the keys at some positions, or all the others.
struct KeysAt {
  const std::int32_t* positions;
  std::int64_t size;
  bool keeps_them;

  ATTN_HD ATTN_DETAIL_INLINE bool operator()(Site site) const {
    return any_within({site.k_pos, site.k_pos}) == keeps_them;
  }

  ATTN_HD Coverage classify(const TileBounds& tile) const {
    if (any_within(tile.k_pos)) return Coverage::Partial;
    return keeps_them ? Coverage::Empty : Coverage::Full;
  }

  ATTN_HD ATTN_DETAIL_INLINE bool any_within(Range range) const {
    for (std::int64_t i = 0; i < size; ++i) {
      if (range.min <= positions[i] && positions[i] <= range.max) return true;
    }
    return false;
  }
};

/// From one query's results over disjoint parts of its keys, how far its output moves without each part but
/// the last. It overwrites the results.
///
/// A part with weight p and output o moves the output O by p / (1 - p) |o - O|. That cancels as p nears 1,
/// as it does for the very keys that are worth ablating, so the heaviest part moves it by p |o - O'|, where
/// O' is the others' output.
template <class R, class Space>
struct AblateRow {
  Problem problem;
  SinkLogits sinks;
  View<R, Space> outs;  ///< [parts, rows, value dim]
  View<R, Space> lses;  ///< [parts, rows]
  R* moved;             ///< [rows, parts - 1]

  ATTN_HD void operator()(std::int64_t row) const {
    const std::int64_t parts = lses.extent(0);
    std::int64_t top = 0;
    for (std::int64_t part = 1; part < parts; ++part)
      top = *lses.at(part, row) > *lses.at(top, row) ? part : top;
    const double top_lse = *lses.at(top, row);
    *lses.at(top, row) = -kInfinity<R>;
    const double lead = lead_of(top_lse, share_out(row));
    const double top_weight = 1 / (1 + std::exp(-lead));
    const double rest_weight = 1 / (1 + std::exp(lead));

    R* const whole = outs.at(top, row);
    double squares = 0;
    for (std::int64_t c = 0; c < problem.value_dim; ++c) {
      double rest = 0;
      for (std::int64_t part = 0; part < parts; ++part)
        rest += double{*lses.at(part, row)} * *outs.at(part, row, c);
      squares += (whole[c] - rest) * (whole[c] - rest);
      whole[c] = static_cast<R>(top_weight * whole[c] + rest_weight * rest);
    }
    for (std::int64_t part = 0; part + 1 < parts; ++part) {
      const double weight = rest_weight * *lses.at(part, row);
      moved[row * (parts - 1) + part] =
          static_cast<R>(part == top ? top_weight * std::sqrt(squares)
                                     : weight / (1 - weight) * gap(outs.at(part, row), whole));
    }
  }

  /// Turns each lse into its share of their total, the sink's included, and gives that total's logarithm.
  ATTN_HD double share_out(std::int64_t row) const {
    const std::int32_t head = place_of(row, problem.heads, problem.queries).head;
    const double sink = sinks.logits == nullptr ? -kInfinity<double> : sinks.logits[head];
    auto peak = larger(sink, kLowest<double>);
    for (std::int64_t part = 0; part < lses.extent(0); ++part)
      peak = larger<double>(peak, *lses.at(part, row));
    double total = std::exp(sink - peak);
    for (std::int64_t part = 0; part < lses.extent(0); ++part) total += std::exp(*lses.at(part, row) - peak);
    for (std::int64_t part = 0; part < lses.extent(0); ++part)
      *lses.at(part, row) = static_cast<R>(total == 0 ? 0 : std::exp(*lses.at(part, row) - peak) / total);
    return peak + std::log(total);
  }

  /// Both are minus infinity for a query that sees no key.
  ATTN_HD static double lead_of(double top, double rest) { return top == rest ? 0 : top - rest; }

  ATTN_HD double gap(const R* a, const R* b) const {
    double squares = 0;
    for (std::int64_t c = 0; c < problem.value_dim; ++c)
      squares += (double{a[c]} - b[c]) * (double{a[c]} - b[c]);
    return std::sqrt(squares);
  }
};

}  // namespace attn::detail::analysis
