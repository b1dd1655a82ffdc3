#pragma once

#include <concepts>
#include <type_traits>

#include "attn/analysis/detail/gauges.hpp"
#include "attn/analysis/detail/keys.hpp"
#include "attn/analysis/request.hpp"
#include "attn/ops/fold_logits.hpp"
#include "attn/ops/prepare.hpp"

namespace attn {

namespace detail::analysis {

/// An absent `lse` is found in a first pass.
template <class B, class Tables, class C, class R, class Space>
attn::analysis::Measures<R, Space> measure_call(const B& backend, const Tables& tables, const C& call,
                                                View<const R, Space> lse,
                                                const attn::analysis::Request<Space>& request) {
  const Problem& p = call.problem;
  const Shape rows{p.batch, p.heads, p.queries};
  Sparsity<R, Space> sparsity(backend, tables, p, request.thresholds);
  Distances<R, Space> distances(backend, tables, p, request.distances);
  Heat<R, Space> heat(backend, p, request.heat_map);
  const KeyTables<Space> keys = key_tables(backend, call.source, p);
  const Kept<R, Space> kept(backend, p, request, keys);

  attn::analysis::Measures<R, Space> found{.entropy = unfilled<R>(backend, rows)};
  Gauges<R, Space> gauges{.problem = p,
                          .sinks = call.sinks,
                          .key_counts = keys.counts.data(),
                          .positions = keys.positions,
                          .lse = lse,
                          .entropy = found.entropy.data(),
                          .counts = sparsity.gauge(),
                          .distances = distances.gauge(),
                          .heat = heat.gauge(p),
                          .kept = kept.gauge(backend, call.sinks, found)};
  Tensor<SplitLse<R>, Space> own_lse;
  if (!lse.given()) {
    own_lse = unfilled<SplitLse<R>>(backend, rows);
    gauges.own_lse = own_lse.data();
    Gauges<R, Space> seeker = gauges;
    seeker.seeks_lse = true;
    if (own_lse.size() > 0) fold_logits(backend, call, seeker);
  }
  if (found.entropy.size() > 0) fold_logits(backend, call, gauges);

  sparsity.report(backend, p, keys.counts.data(), found);
  distances.report(backend, p, found);
  heat.report(backend, p, found);
  return found;
}

}  // namespace detail::analysis

namespace analysis {

/// Measures of the attention weights, in one pass over the logits and without their matrix.
///
/// `k` is a tensor, a cache or a tile source. `lse` comes from `attend` with the same spec, keys and options.
///
/// Pitfall: weights are only as exact as `lse`. Leave it out if a bias such as -1e9 may cover a whole row.
template <Backend B, class S, TensorLike Q, class K, TensorLike L>
auto measure(const B& backend, const S& spec, const Q& q, const K& k, const L& lse,
             const Request<typename B::Space>& request = {}, const detail::OptionsFor<B>& options = {}) {
  static_assert(std::same_as<typename L::Value, Real<typename Q::Value>> &&
                    std::same_as<typename L::Space, typename B::Space>,
                "attn: measure takes the lse that attend returned");
  const auto tables = detail::lender(backend);
  const auto call = detail::prepare("measure", tables, spec, options, q, k);
  detail::check_shape("measure", "lse", lse.shape(), detail::lse_shape(q.shape()));
  return detail::analysis::measure_call(backend, tables, call, detail::read_only(lse), request);
}

/// The same without an `lse`, which a first pass then finds.
template <Backend B, class S, TensorLike Q, class K>
auto measure(const B& backend, const S& spec, const Q& q, const K& k,
             const Request<typename B::Space>& request = {}, const detail::OptionsFor<B>& options = {}) {
  const auto tables = detail::lender(backend);
  return detail::analysis::measure_call(backend, tables,
                                        detail::prepare("measure", tables, spec, options, q, k),
                                        View<const Real<typename Q::Value>, typename B::Space>(), request);
}

}  // namespace analysis
}  // namespace attn
