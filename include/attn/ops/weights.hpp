#pragma once

#include <cmath>
#include <cstdint>

#include "attn/core/call.hpp"
#include "attn/core/capacity.hpp"
#include "attn/core/math.hpp"
#include "attn/core/rotate_call.hpp"
#include "attn/core/tensor.hpp"
#include "attn/ops/plain_logit.hpp"
#include "attn/ops/prepare.hpp"

namespace attn {

namespace detail {

/// Turns a row of logits into weights. A row of minus infinities becomes zeros.
template <class R>
ATTN_HD void softmax_row(R* row, std::int32_t count, SinkLogits sinks, std::int32_t head) {
  R peak = kLowest<R>;
  for (std::int32_t i = 0; i < count; ++i) peak = row[i] > peak ? row[i] : peak;
  double total = 0;
  for (std::int32_t i = 0; i < count; ++i) {
    row[i] = std::exp(row[i] - peak);
    total += row[i];
  }
  const double kept = sinks.join(head, peak + std::log(total)).kept;
  for (std::int32_t i = 0; i < count; ++i) row[i] = row[i] == 0 ? 0 : static_cast<R>(row[i] / total * kept);
}

/// One query's weights, from queries and keys that are already rotated.
template <class C, class R>
struct WeighRow {
  C call;
  View<const R, typename C::Space> queries;
  View<const R, typename C::Space> keys;
  View<R, typename C::Space> matrix;

  ATTN_HD void operator()(std::int64_t row) const {
    const Place at = place_of(row, call.problem.heads, call.problem.queries);
    const Site site = call.query_site(at.batch, at.head, at.token);
    R* const logits = matrix.at(at.batch, at.head, at.token);
    const Head head{site.batch, site.kv_head};
    const std::int32_t count = call.source.count(head);
    for (std::int32_t key = 0; key < count; ++key) logits[key] = plain_logit(call, queries, keys, site, key);
    softmax_row(logits, count, call.sinks, site.head);
    if (!miscounted(call.source, head)) return;
    for (std::int64_t i = 0; i < call.problem.keys; ++i) logits[i] = kNotANumber;
  }
};

}  // namespace detail

/// The whole matrix of attention weights, [batch, heads, queries, keys]; hidden keys weigh exactly 0. It is
/// for looking at small inputs: memory is quadratic and the loop is plain. A matrix that memory cannot hold
/// is refused. `k` is a tensor, a cache or a tile source.
template <Backend B, class S, TensorLike Q, class K>
auto weights(const B& backend, const S& spec, const Q& q, const K& k,
             const detail::OptionsFor<B>& options = {}) {
  using R = Real<typename Q::Value>;
  const auto& lender = detail::lender(backend);
  auto call = detail::prepare("weights", lender, detail::without_dropout(spec), options, q, k);
  const Problem p = call.problem;
  const Shape shape{p.batch, p.heads, p.queries, p.keys};
  detail::check_fits<R>("weights", "the matrix", shape, backend.space(),
                        "Pass fewer queries, or use analysis::measure, whose memory is linear");
  auto matrix = zeros<R>(backend, shape);
  auto queries = detail::unfilled<R>(backend, q.shape());
  auto keys = detail::unfilled<R>(backend, {p.batch, p.kv_heads, p.keys, p.dim});
  detail::rotate_queries_into(backend, call, queries.view());
  detail::rotate_keys_into(backend, call, keys.view());
  backend.for_each(p.batch * p.heads * p.queries, p.keys * p.dim,
                   detail::WeighRow<decltype(call), R>{call, queries, keys, matrix});
  return matrix;
}

}  // namespace attn
