#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "attn/core/lend.hpp"
#include "attn/core/policy.hpp"
#include "attn/select/evidence.hpp"
#include "attn/select/top_k.hpp"

// Passes over all tokens, from which a scorer's `scores` is made. Each takes a function of a token, which is
// a policy like any other, and gives a table that later passes read with `token.entry` or `token.head_entry`.

namespace attn {

namespace detail {

template <class F, class T, class Space>
struct WriteTokenEntry {
  F function;
  TokenTables<T, Space> tables;
  std::int64_t columns;
  float* out;

  ATTN_HD void operator()(std::int64_t i) const {
    const Place at = place_of(i / columns, tables.held.extents.kv_heads, tables.held.extents.keys);
    const Head head{at.batch, at.head};
    out[i] = at.token < tables.held.count(head) ? function(select::Token<T, Space>(tables, head, at.token),
                                                           static_cast<std::int32_t>(i % columns))
                                                : 0;
  }
};

template <class F>
struct IgnoresColumn {
  F function;

  template <class Token>
  ATTN_HD ATTN_DETAIL_INLINE float operator()(const Token& token, std::int32_t /*column*/) const {
    return static_cast<float>(function(token));
  }
};

enum class Fold : std::uint8_t { Sum, Max };

ATTN_HD inline double fold_start(Fold fold) { return fold == Fold::Sum ? 0 : -kInfinity<double>; }

/// A NaN stays, in either fold.
ATTN_HD inline double folded(Fold fold, double so_far, double next) {
  if (fold == Fold::Sum) return so_far + next;
  return so_far >= next || std::isnan(so_far) ? so_far : next;
}

/// Folds go by runs of this many tokens, so that their order does not depend on the threads.
inline constexpr std::int64_t kFoldedTokens = 256;

template <class F, class T, class Space>
struct FoldRun {
  F function;
  TokenTables<T, Space> tables;
  Fold fold;
  View<double, Space> runs;  ///< [batch, kv_heads, runs, columns]

  ATTN_HD void operator()(std::int64_t i) const {
    const Place at = place_of(i / runs.extent(3), runs.extent(1), runs.extent(2));
    const Head head{at.batch, at.head};
    const auto column = static_cast<std::int32_t>(i % runs.extent(3));
    const auto end = smaller<std::int64_t>((at.token + 1) * kFoldedTokens, tables.held.count(head));
    double result = fold_start(fold);
    for (auto token = static_cast<std::int32_t>(at.token * kFoldedTokens); token < end; ++token)
      result = folded(fold, result, function(select::Token<T, Space>(tables, head, token), column));
    runs.data()[i] = result;
  }
};

template <class Space>
struct JoinRuns {
  Fold fold;
  View<const double, Space> runs;
  float* out;

  ATTN_HD void operator()(std::int64_t i) const {
    const Place at = place_of(i, runs.extent(1), runs.extent(3));
    double result = fold_start(fold);
    for (std::int64_t run = 0; run < runs.extent(2); ++run)
      result = folded(fold, result, *runs.at(at.batch, at.head, run, at.token));
    out[i] = static_cast<float>(result);
  }
};

template <class B, class T, class Space, class F>
Tensor<float, Space> write_entries(const B& backend, const select::Evidence<T, Space>& evidence,
                                   const Shape& shape, const F& bound) {
  auto table = unfilled<float>(backend, shape);
  backend.for_each(table.size(), evidence.shape().dim,
                   WriteTokenEntry<F, T, Space>{bound, evidence.parts().tables,
                                                shape.rank() > 3 ? shape[3] : 1, table.data()});
  return table;
}

template <class B, class T, class Space, class F>
Tensor<float, Space> fold_tokens(const B& backend, const select::Evidence<T, Space>& evidence, Fold fold,
                                 std::int64_t columns, const F& function) {
  const SourceShape& held = evidence.shape();
  const auto tables = lender(backend);
  auto bound =
      bind_as<Role::Callable, select::Token<T, Space>, std::int32_t>(function, tables, evidence.problem());
  auto runs =
      unfilled<double>(backend, {held.batch, held.kv_heads, ceil_div(held.keys, kFoldedTokens), columns});
  backend.for_each(runs.size(), 4 * kFoldedTokens,
                   FoldRun<decltype(bound), T, Space>{bound, evidence.parts().tables, fold, runs.view()});
  auto result = unfilled<float>(backend, {held.batch, held.kv_heads, columns});
  backend.for_each(result.size(), runs.extent(2), JoinRuns<Space>{fold, runs.view(), result.data()});
  return result;
}

}  // namespace detail

namespace select {

/// `float function(token)` for each token, as [batch, kv_heads, tokens]. Short heads end in zeros.
template <Backend B, class T, class Space, class F>
Tensor<float, Space> each_token(const B& backend, const Evidence<T, Space>& evidence, const F& function) {
  const auto tables = detail::lender(backend);
  auto bound = detail::bind_as<detail::Role::Callable, Token<T, Space>>(function, tables, evidence.problem());
  static_assert(std::is_invocable_r_v<float, const decltype(bound)&, Token<T, Space>>,
                "attn: a scorer needs `float operator()(const auto& token) const`; mind the const");
  return detail::write_entries(backend, evidence, evidence.token_shape(),
                               detail::IgnoresColumn<decltype(bound)>{bound});
}

/// `float function(token, column)`, as [batch, kv_heads, tokens, columns].
template <Backend B, class T, class Space, class F>
Tensor<float, Space> each_token(const B& backend, const Evidence<T, Space>& evidence, std::int64_t columns,
                                const F& function) {
  const auto tables = detail::lender(backend);
  Shape shape = evidence.token_shape();
  shape.push_back(columns);
  return detail::write_entries(backend, evidence, shape,
                               detail::bind_as<detail::Role::Callable, Token<T, Space>, std::int32_t>(
                                   function, tables, evidence.problem()));
}

/// The sum, and below the largest, of `float function(token, column)` over each head's tokens, as [batch,
/// kv_heads, columns].
template <Backend B, class T, class Space, class F>
Tensor<float, Space> sum_over_tokens(const B& backend, const Evidence<T, Space>& evidence,
                                     std::int64_t columns, const F& function) {
  return detail::fold_tokens(backend, evidence, detail::Fold::Sum, columns, function);
}

template <Backend B, class T, class Space, class F>
Tensor<float, Space> max_over_tokens(const B& backend, const Evidence<T, Space>& evidence,
                                     std::int64_t columns, const F& function) {
  return detail::fold_tokens(backend, evidence, detail::Fold::Max, columns, function);
}

/// 1 for each head's `count` largest entries of a table from `each_token`, and 0 for the others. Ties go to
/// the more recent token.
template <Backend B, class T, class Space>
Tensor<float, Space> mark_largest(const B& backend, const Evidence<T, Space>& evidence,
                                  detail::ScoresFor<B> table, std::int64_t count) {
  detail::check_shape("mark_largest", "the table", table.shape(), evidence.token_shape());
  if (count < 0) detail::fail<ArgumentError>("mark_largest: count is ", count, "; expected 0 or more");
  const auto& held = evidence.parts().counts;
  detail::Quotas quotas;
  for (std::int64_t head = 0; head < held.heads(); ++head)
    quotas.push_back(detail::checked_quota("mark_largest", held[head], count, {}));
  auto marks = zeros<float>(backend, table.shape());
  if (count > 0)
    detail::rank(backend, detail::Ranking<Space>{.scores = table, .marks = marks.data()}, quotas);
  return marks;
}

}  // namespace select
}  // namespace attn
