#pragma once

#include "attn/core/lend.hpp"
#include "attn/core/tensor.hpp"
#include "attn/ops/options.hpp"
#include "attn/ops/prepare.hpp"

namespace attn {

namespace detail {

/// Checks and binds a call, and has `run(call, out)` fill its result.
template <class B, class S, class Run, class Q, class... Keys>
auto run_method(const char* operation, const B& backend, const S& spec, const OptionsFor<B>& options,
                const Run& run, const Q& q, const Keys&... keys) {
  if (options.workspace.given()) {
    fail<ArgumentError>(operation, ": a workspace came; expected none, as the methods allocate their own");
  }
  const auto tables = lender(backend);
  const auto call = prepare(operation, tables, spec, options, q, keys...);
  auto out = unfilled<typename Q::Value>(backend, out_shape(q.shape(), call.problem));
  run(call, out.view());
  return out;
}

template <class B, class Method, class S, class Q, class... Keys>
auto attend_by(const B& backend, const Method& method, const S& spec, const OptionsFor<B>& options,
               const Q& q, const Keys&... keys) {
  const auto run = [&](const auto& call, auto out) { method.run(backend, spec, call, out); };
  return run_method("approx::attend", backend, spec, options, run, q, keys...);
}

}  // namespace detail

namespace approx {

/// Attention by a method other than the dense softmax, such as `TopK` or `Performer`. The other arguments are
/// `attn::attend`'s. The result is [batch, heads, queries, value dim], with zeros for a query that sees no
/// key.
template <Backend B, class Method, class S, TensorLike Q, TensorLike K, TensorLike V>
auto attend(const B& backend, const Method& method, const S& spec, const Q& q, const K& k, const V& v,
            const detail::OptionsFor<B>& options = {}) {
  return detail::attend_by(backend, method, spec, options, q, k, v);
}

/// The same over a cache or a tile source.
template <Backend B, class Method, class S, TensorLike Q, KeyValues X>
auto attend(const B& backend, const Method& method, const S& spec, const Q& q, const X& cache,
            const detail::OptionsFor<B>& options = {}) {
  return detail::attend_by(backend, method, spec, options, q, cache);
}

}  // namespace approx
}  // namespace attn
