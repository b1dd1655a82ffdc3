#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "attn/lab/inference.hpp"
#include "attn/lab/statistics.hpp"

namespace attn::lab::detail {

/// How close one prediction is to another.
struct Agreement {
  double kl = 0;
  double top1 = 0;
};

/// One for each row of the logits.
template <class HostBackend>
std::vector<Agreement> compare_logits(const Tensor<float>& unchanged, const Tensor<float>& changed,
                                      const HostBackend& host) {
  std::vector<Agreement> rows(static_cast<std::size_t>(unchanged.extent(0)));
  host.for_each(unchanged.extent(0), 16 * unchanged.extent(1), [&](std::int64_t row) {
    const auto p = logit_row(unchanged, row);
    const auto q = logit_row(changed, row);
    rows[static_cast<std::size_t>(row)] = {kl_divergence(p, q), likeliest(p) == likeliest(q) ? 1.0 : 0.0};
  });
  return rows;
}

inline Agreement mean_agreement(std::span<const Agreement> rows) {
  Agreement sum;
  for (const Agreement& row : rows) sum = {sum.kl + row.kl, sum.top1 + row.top1};
  return {sum.kl / static_cast<double>(rows.size()), sum.top1 / static_cast<double>(rows.size())};
}

}  // namespace attn::lab::detail
