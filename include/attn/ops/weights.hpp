#pragma once

#include <cmath>
#include <cstdint>
#include <limits>

#include "attn/core/call.hpp"
#include "attn/core/math.hpp"
#include "attn/core/rotate.hpp"
#include "attn/core/tensor.hpp"
#include "attn/core/transfer.hpp"
#include "attn/ops/prepare.hpp"

namespace attn {

namespace detail {

/// A call's keys as the logits see them: widened, and rotated if they were not. Unused slots are zero.
template <class R, class B, class C>
Tensor<R, typename B::Space> rotated_keys(const B& backend, const C& call) {
  const Problem p = call.problem;
  Tensor<R, typename B::Space> keys({p.batch, p.kv_heads, p.keys, p.dim});
  backend.for_each(p.batch * p.kv_heads * p.keys, 4 * p.dim,
                   [=, rows = keys.view()] ATTN_HD(std::int64_t row) {
                     const Head head{static_cast<std::int32_t>(row / p.keys / p.kv_heads),
                                     static_cast<std::int32_t>(row / p.keys % p.kv_heads)};
                     const auto index = static_cast<std::int32_t>(row % p.keys);
                     if (index >= call.source.count(head)) return;
                     R* const key = rows.at(head.batch, head.kv_head, index);
                     for (std::int32_t channel = 0; channel < p.dim; ++channel)
                       key[channel] = call.source.key(head, index, channel);
                     if (call.rotate_keys) {
                       rotate_row(call.rotation,
                                  call.modifiers.encoded_key(call.source.position(head, index), index), key);
                     }
                   });
  return keys;
}

/// Turns a row of logits into weights. A row of minus infinities becomes zeros.
template <class R>
ATTN_HD void softmax_row(R* row, std::int32_t count) {
  R peak = std::numeric_limits<R>::lowest();
  for (std::int32_t i = 0; i < count; ++i) peak = row[i] > peak ? row[i] : peak;
  double total = 0;
  for (std::int32_t i = 0; i < count; ++i) {
    row[i] = std::exp(row[i] - peak);
    total += row[i];
  }
  for (std::int32_t i = 0; i < count; ++i) row[i] = row[i] == 0 ? 0 : static_cast<R>(row[i] / total);
}

}  // namespace detail

/// The whole matrix of attention weights, [batch, heads, queries, keys]; hidden keys weigh exactly 0. It is
/// for looking at small inputs: memory is quadratic and the loop is plain. `k` is a tensor, a cache or a tile
/// source.
template <Backend B, class S, TensorLike Q, class K>
auto weights(const B& backend, const S& spec, const Q& q, const K& k,
             const detail::OptionsFor<B>& options = {}) {
  using R = Real<typename Q::Value>;
  const auto call = detail::prepare("weights", backend, spec, options, q, k);
  const Problem p = call.problem;
  Tensor<R, typename B::Space> matrix({p.batch, p.heads, p.queries, p.keys});
  auto wide_q = cast<R>(backend, q);
  const auto wide_k = detail::rotated_keys<R>(backend, call);
  const auto fill_row = [=, queries = wide_q.view(), keys = wide_k.view(),
                         rows = matrix.view()] ATTN_HD(std::int64_t row) {
    Site site = call.query_site(static_cast<std::int32_t>(row / p.queries / p.heads),
                                static_cast<std::int32_t>(row / p.queries % p.heads),
                                static_cast<std::int32_t>(row % p.queries));
    R* const query = queries.at(site.batch, site.head, site.q_index);
    detail::rotate_row(call.rotation, call.modifiers.encoded_query(site.q_pos, site.q_index), query);
    R* const logits = rows.at(site.batch, site.head, site.q_index);
    const Head head{site.batch, site.kv_head};
    const std::int32_t count = call.source.count(head);
    for (; site.k_index < count; ++site.k_index) {
      site.k_pos = call.source.position(head, site.k_index);
      const R* const key = keys.at(site.batch, site.kv_head, site.k_index);
      double dot = 0;
      for (std::int64_t channel = 0; channel < p.dim; ++channel) dot += double{query[channel]} * key[channel];
      // An overflow must show as NaN, not pass for a hidden key.
      const auto logit = static_cast<R>(dot * call.scale);
      logits[site.k_index] =
          call.mask(site) ? call.modifiers(logit + logit * 0, site) : -detail::kInfinity<R>;
    }
    detail::softmax_row(logits, count);
  };
  backend.for_each(p.batch * p.heads * p.queries, p.keys * p.dim, fill_row);
  return matrix;
}

}  // namespace attn
