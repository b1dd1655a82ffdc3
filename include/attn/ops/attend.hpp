#pragma once

#include <cstdint>
#include <type_traits>

#include "attn/core/call.hpp"
#include "attn/core/element.hpp"
#include "attn/core/tensor.hpp"
#include "attn/ops/options.hpp"
#include "attn/ops/prepare.hpp"

namespace attn {

template <class T, class Space = Host>
struct Result {
  /// [batch, heads, queries, value dim]; zeros for a query that sees no key.
  Tensor<T, Space> out;

  /// [batch, heads, queries]: ln of the softmax's denominator, or minus infinity.
  Tensor<Real<T>, Space> lse;
};

/// The caller's memory for a result, with any strides. It must not overlap the inputs. `lse` may be left out.
template <class T, class Space = Host>
struct Outputs {
  View<T, Space> out = {};
  View<Real<T>, Space> lse = {};
};

namespace detail {

template <class B, class Q>
using OutputsFor = std::type_identity_t<Outputs<typename Q::Value, typename B::Space>>;

template <class B, class C, class Packing, class T, class R, class Space>
void run_attend(const B& backend, const C& call, const Packing& starts, View<T, Space> out,
                View<R, Space> lse, Workspace<Space> workspace) {
  for_each_even_part(call, starts, [&](const C& part, const auto& sequences) {
    backend.attend(part, sequences.of(out), sequences.of(lse), workspace);
  });
}

/// Runs a call into new tensors; `Holder` has the members `out` and `lse`.
template <class Holder, class B, class C, class Packing = NotPacked>
Holder attend_new(const B& backend, const C& call, Workspace<typename B::Space> workspace,
                  const Packing& starts = {}) {
  Holder result{{out_shape(call.q.shape(), call.problem), Uninitialised{}, backend.space()},
                {lse_shape(call.q.shape()), Uninitialised{}, backend.space()}};
  run_attend(backend, call, starts, result.out.view(), result.lse.view(), workspace);
  return result;
}

template <class B, class C, class T, class Space, class Packing>
void attend_given(const B& backend, const C& call, const Outputs<T, Space>& outputs,
                  Workspace<Space> workspace, const Packing& starts) {
  check_shape("attend_into", "out", outputs.out.shape(), out_shape(call.q.shape(), call.problem));
  if (outputs.lse.given()) check_shape("attend_into", "lse", outputs.lse.shape(), lse_shape(call.q.shape()));
  run_attend(backend, call, starts, outputs.out, outputs.lse, workspace);
}

}  // namespace detail

/// softmax(q k^T) v under the spec's policies. Tensors are [batch, heads, tokens, dim] and unrotated. With
/// fewer heads in k and v than in q, consecutive query heads share a KV head. q may be `PackedQueries`.
template <Backend B, class S, Queries Q, TensorLike K, TensorLike V>
auto attend(const B& backend, const S& spec, const Q& q, const K& k, const V& v,
            const detail::OptionsFor<B>& options = {}) {
  return detail::attend_new<Result<typename Q::Value, typename B::Space>>(
      backend, detail::prepare_with_dropout("attend", detail::lender(backend), spec, options, q, k, v),
      options.workspace, detail::starts_of(q));
}

/// The same over a cache or a tile source.
template <Backend B, class S, Queries Q, KeyValues X>
auto attend(const B& backend, const S& spec, const Q& q, const X& cache,
            const detail::OptionsFor<B>& options = {}) {
  return detail::attend_new<Result<typename Q::Value, typename B::Space>>(
      backend, detail::prepare_with_dropout("attend", detail::lender(backend), spec, options, q, cache),
      options.workspace, detail::starts_of(q));
}

/// `attend` into the caller's memory. Given a workspace too, `Cpu` allocates nothing.
template <Backend B, class S, Queries Q, TensorLike K, TensorLike V>
void attend_into(const B& backend, const S& spec, const Q& q, const K& k, const V& v,
                 const detail::OutputsFor<B, Q>& outputs, const detail::OptionsFor<B>& options = {}) {
  detail::attend_given(
      backend, detail::prepare_with_dropout("attend_into", detail::lender(backend), spec, options, q, k, v),
      outputs, options.workspace, detail::starts_of(q));
}

template <Backend B, class S, Queries Q, KeyValues X>
void attend_into(const B& backend, const S& spec, const Q& q, const X& cache,
                 const detail::OutputsFor<B, Q>& outputs, const detail::OptionsFor<B>& options = {}) {
  detail::attend_given(
      backend, detail::prepare_with_dropout("attend_into", detail::lender(backend), spec, options, q, cache),
      outputs, options.workspace, detail::starts_of(q));
}

/// The size of `Options::workspace` that `attend` and `key_mass` need for these shapes, on this backend with
/// this many threads. `keys` is k and v, a cache, or a tile source.
template <Backend B, class S, Queries Q, class... Keys>
std::int64_t workspace_bytes(const B& backend, const S& spec, const Q& q, const Keys&... keys) {
  detail::OptionsFor<B> options;
  // Some rotations demand one length for the whole batch, and no size depends on it.
  options.length =
      detail::any_length("workspace_bytes", detail::make_source("workspace_bytes", options, keys...));
  const auto tables = detail::lender(backend, detail::CallUse::Measure);
  std::int64_t most = 0;
  if constexpr (detail::kDrops<S>) most = workspace_bytes(backend, spec.without_dropout(), q, keys...);
  detail::for_each_even_part(
      detail::prepare_with_dropout("workspace_bytes", tables, spec, options, q, keys...),
      detail::starts_of(q), [&](const auto& part, const auto& /*sequences*/) {
        most = detail::larger(most, backend.workspace_bytes(part));
      });
  return most;
}

}  // namespace attn
