#pragma once

#include <cmath>
#include <cstdint>

#include "attn/cache/needs.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/math.hpp"
#include "attn/select/budget.hpp"
#include "attn/select/passes.hpp"

namespace attn {

namespace detail {

/// The logarithm of the mean of exp(logit), for the Gaussian queries of one head of the group.
template <class Space>
struct ExpectedLogit {
  static constexpr int kColumns = 32;  ///< a fixed count lets -O2 vectorise

  View<const float, Space> means;
  View<const float, Space> covariances;
  float scale;
  std::int64_t sinks;

  ATTN_HD float operator()(const auto& token, std::int32_t member) const {
    if (token.index() < sinks) return -kInfinity<float>;
    const std::int32_t head = token.kv_head() * token.group() + member;
    float sum = 0;
    std::int32_t c = 0;
    for (; c + kColumns <= token.dim(); c += kColumns) sum += part<kColumns>(token, head, c);
    for (; c < token.dim(); ++c) sum += part<1>(token, head, c);
    return scale * sum;
  }

  /// The terms of key . (mean + scale covariance key / 2) for `Count` channels.
  template <int Count, class Token>
  ATTN_HD float part(const Token& token, std::int32_t head, std::int32_t first) const {
    float spread[Count] = {};
    for (std::int32_t row = 0; row < token.dim(); ++row) {
      const float* const entries = covariances.at(token.batch(), head, row, first);
      const float channel = token.key(row);
      ATTN_DETAIL_UNROLL
      for (int i = 0; i < Count; ++i) spread[i] += channel * entries[i];
    }
    float sum = 0;
    for (int i = 0; i < Count; ++i)
      sum += token.key(first + i) * (*means.at(token.batch(), head, first + i) + scale * spread[i] / 2);
    return sum;
  }
};

template <class Space>
struct OwnEntry {
  View<const float, Space> table;

  ATTN_HD float operator()(const auto& token, std::int32_t column) const {
    return token.entry(table, column);
  }
};

template <class Space>
struct ShiftedExp {
  View<const float, Space> logits;
  View<const float, Space> peaks;

  ATTN_HD float operator()(const auto& token, std::int32_t member) const {
    return std::exp(token.entry(logits, member) - token.head_entry(peaks, member));
  }
};

template <class Space>
struct ExpectedOutput {
  ShiftedExp<Space> weight;
  View<const float, Space> totals;
  std::int64_t sinks;

  ATTN_HD float operator()(const auto& token) const {
    if (token.index() < sinks) return 0;
    float attention = 0;
    for (std::int32_t member = 0; member < token.group(); ++member)
      attention += weight(token, member) / token.head_entry(totals, member);
    float squares = 0;
    for (std::int32_t c = 0; c < token.value_dim(); ++c) squares += token.value(c) * token.value(c);
    return attention / static_cast<float>(token.group()) * std::sqrt(squares);
  }
};

}  // namespace detail

namespace select {

/// Keeps what the queries to come will probably attend to, taking them to be Gaussian like those so far. The
/// sinks are protected, and left out of both the statistics and the softmax.
///
/// Score: softmax(m . u + u^T C u / 2) |value|, with u = scale R^T key. m and C are the mean and covariance
/// of the unrotated queries, and R is the mean rotation of the next `future` positions.
///
/// Paper: Devoto et al., "Expected Attention", 2025, arXiv:2510.00636.
///
/// Pitfall: rotated queries would blur the statistics with their past positions.
struct ExpectedAttention {
  std::int64_t sinks = 4;
  std::int64_t future = 512;

  Needs needs() const {
    return {.queries = 1, .query_moments = true, .skipped_queries = sinks, .future_positions = future};
  }

  Protected protect(std::int64_t /*budget*/) const { return {.first = sinks}; }

  template <class B, class T, class Space>
  Tensor<float, Space> scores(const B& backend, const Evidence<T, Space>& evidence) const {
    const std::int64_t group = evidence.group();
    const auto logits =
        each_token(backend, evidence, group,
                   detail::ExpectedLogit<Space>{evidence.query_mean(), evidence.query_covariance(),
                                                static_cast<float>(evidence.scale()), sinks});
    const auto peaks = max_over_tokens(backend, evidence, group, detail::OwnEntry<Space>{logits});
    const detail::ShiftedExp<Space> weight{logits, peaks};
    const auto totals = sum_over_tokens(backend, evidence, group, weight);
    return each_token(backend, evidence, detail::ExpectedOutput<Space>{weight, totals, sinks});
  }
};

}  // namespace select
}  // namespace attn
