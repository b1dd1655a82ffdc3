#pragma once

#include "attn/approx/recurrence/run.hpp"
#include "attn/approx/running_state.hpp"
#include "attn/core/lend.hpp"
#include "attn/core/tensor.hpp"
#include "attn/ops/prepare.hpp"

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
  detail::recurrence::check_no_workspace(kName, options);
  const auto tables = detail::lender(backend);
  const auto call = detail::prepare(
      kName, tables, spec, detail::recurrence::continued(kName, spec, state.carried(), options), q, k, v);
  auto out = detail::unfilled<typename Q::Value>(backend, detail::out_shape(q.shape(), call.problem));
  method.run(backend, spec, call, out.view(), &state.carried());
  return out;
}

}  // namespace attn::approx
