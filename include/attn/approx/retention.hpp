#pragma once

#include <concepts>
#include <cstdint>
#include <type_traits>

#include "attn/approx/attend.hpp"
#include "attn/approx/form.hpp"
#include "attn/approx/recurrence/run.hpp"
#include "attn/approx/running_state.hpp"
#include "attn/core/error.hpp"
#include "attn/core/tensor.hpp"

namespace attn {

namespace approx {

/// Gated retention: causal attention without a softmax, whose past fades by a gate that each token sets.
///
/// Formula: S_t = gate_t S_(t-1) + scale k_t^T v_t and o_t = q_t S_t, with q and k rotated by the spec.
///
/// Paper: Sun et al., "You Only Cache Once", 2024, arXiv:2405.05254.
///
/// Pitfall: `retain` takes the gates' logarithms, since products of the gates themselves underflow.
struct Retention {
  Form form = Form::Chunked;
  std::int64_t chunk = 256;
};

}  // namespace approx

namespace detail::recurrence {

/// Only on the host; a device gives NaN from a gate above 1 on.
template <class C, class R, class Space>
void check_log_gates(const char* operation, const C& call, View<const R, Space> log_gates) {
  const Problem& p = call.problem;
  check_shape(operation, "log_gates", log_gates.shape(), {p.batch, p.kv_heads, p.keys});
  for (std::int64_t number = 0; std::same_as<Space, Host> && number < p.batch * p.kv_heads; ++number) {
    const Head head = head_at(p, number);
    for (std::int32_t key = 0, count = call.source.count(head); key < count; ++key) {
      const R gate = *log_gates.at(head.batch, head.kv_head, key);
      if (gate > 0 && standing_of(call.mask, head.batch, call.source.position(head, key)).is_real) {
        fail<ArgumentError>(operation, ": log_gates holds ", gate, " at token ", key,
                            "; expected the logarithm of a gate, 0 or less");
      }
    }
  }
}

template <class B, class S, class Q, class K, class V, class G>
auto retain(const B& backend, const approx::Retention& method, const S& spec, const Q& q, const K& k,
            const V& v, const G& log_gates, Carried<Real<typename Q::Value>, typename B::Space>* state,
            const OptionsFor<B>& options) {
  static_assert(std::same_as<typename G::Value, Real<typename Q::Value>>,
                "attn: log_gates must hold float, or double if q does; convert with attn::cast");
  static_assert(std::same_as<typename G::Space, typename B::Space>,
                "attn: log_gates is not in the backend's memory; use attn::to");
  constexpr const char* kName = "approx::retain";
  const auto check_and_run = [&](const auto& call, auto out) {
    check_log_gates(kName, call, read_only(log_gates));
    run(kName, backend, spec, call,
        {FeatureMap::Identity, method.form, method.chunk, call.problem.dim, 1, call.scale},
        {.state = state, .log_gates = log_gates}, out);
  };
  return run_method(kName, backend, spec,
                    state == nullptr ? options : continued(kName, spec, *state, options), check_and_run, q, k,
                    v);
}

}  // namespace detail::recurrence

namespace approx {

/// Gated retention of [batch, heads, tokens, dim] tensors; gives [batch, heads, queries, value dim].
/// `log_gates` is [batch, kv_heads, keys]. It is causal whether or not the spec says so.
template <Backend B, class S, TensorLike Q, TensorLike K, TensorLike V, TensorLike G>
auto retain(const B& backend, const Retention& method, const S& spec, const Q& q, const K& k, const V& v,
            const G& log_gates, const detail::OptionsFor<B>& options = {}) {
  return detail::recurrence::retain(backend, method, spec, q, k, v, log_gates, nullptr, options);
}

/// The same for the tokens that follow those in `state`, which then holds these too. Positions go on from
/// `state.position()`. Each call may have another form.
template <Backend B, class S, TensorLike Q, TensorLike K, TensorLike V, TensorLike G>
auto retain(const B& backend, const Retention& method, const S& spec, const Q& q, const K& k, const V& v,
            const G& log_gates, RunningState<typename Q::Value, typename B::Space>& state,
            const detail::OptionsFor<B>& options = {}) {
  return detail::recurrence::retain(backend, method, spec, q, k, v, log_gates, &state.carried(), options);
}

}  // namespace approx
}  // namespace attn
