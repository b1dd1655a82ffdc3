#pragma once

#include "attn/approx/attend.hpp"
#include "attn/approx/recurrence/run.hpp"
#include "attn/approx/running_state.hpp"
#include "attn/core/tensor.hpp"

namespace attn::approx {

/// Causal `Linear` or `Performer` for the tokens that follow those in `state`, which then holds these too.
/// Positions go on from `state.position()`. Each call may have another form.
template <Backend B, class Method, class S, TensorLike Q, TensorLike K, TensorLike V>
auto attend(const B& backend, const Method& method, const S& spec, const Q& q, const K& k, const V& v,
            RunningState<typename Q::Value, typename B::Space>& state,
            const detail::OptionsFor<B>& options = {}) {
  static_assert(
      requires { method.form; },
      "attn: a RunningState serves approx::Linear, approx::Performer and approx::retain");
  constexpr const char* kName = "approx::attend";
  const auto run = [&](const auto& call, auto out) {
    method.run(backend, spec, call, out, &state.carried());
  };
  return detail::run_method(kName, backend, spec,
                            detail::recurrence::continued(kName, spec, state.carried(), options), run, q, k,
                            v);
}

}  // namespace attn::approx
