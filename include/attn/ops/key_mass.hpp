#pragma once

#include <type_traits>

#include "attn/core/call.hpp"
#include "attn/core/element.hpp"
#include "attn/core/tensor.hpp"
#include "attn/ops/prepare.hpp"

namespace attn {

namespace detail {

template <class B, class Q>
using RealViewFor = std::type_identity_t<View<Real<typename Q::Value>, typename B::Space>>;

template <class B, class C, class L, class R, class Packing = NotPacked>
void run_key_mass(const B& backend, const C& call, const L& lse, View<R, typename B::Space> mass,
                  Workspace<typename B::Space> workspace, const Packing& starts = {}) {
  static_assert(std::is_same_v<typename L::Value, R>, "attn: key_mass takes the lse that attend returned");
  check_shape("key_mass", "lse", lse.shape(), lse_shape(call.q.shape()));
  check_shape("key_mass", "mass", mass.shape(), mass_shape(call.problem));
  for_each_even_part(call, starts, [&](const C& part, const auto& sequences) {
    backend.key_mass(part, sequences.of(read_only(lse)), mass.slice(0, sequences.first, sequences.count),
                     workspace);
  });
}

}  // namespace detail

/// How much attention each key received: its weight summed over the queries and averaged over the query heads
/// of its group, as [batch, kv_heads, keys]. No queries-by-keys matrix is built.
///
/// `k` is a tensor, a cache or a tile source. `lse` comes from `attend` with the same spec, keys and options.
template <Backend B, class S, Queries Q, class K, TensorLike L>
auto key_mass(const B& backend, const S& spec, const Q& q, const K& k, const L& lse,
              const detail::OptionsFor<B>& options = {}) {
  const auto& lender = detail::lender(backend);
  const auto call = detail::prepare("key_mass", lender, detail::without_dropout(spec), options, q, k);
  auto mass = detail::unfilled<Real<typename Q::Value>>(backend, detail::mass_shape(call.problem));
  detail::run_key_mass(backend, call, lse, mass.view(), options.workspace, detail::starts_of(q));
  return mass;
}

/// `key_mass` into the caller's memory. Given a workspace too, `Cpu` allocates nothing.
template <Backend B, class S, Queries Q, class K, TensorLike L>
void key_mass_into(const B& backend, const S& spec, const Q& q, const K& k, const L& lse,
                   detail::RealViewFor<B, Q> mass, const detail::OptionsFor<B>& options = {}) {
  detail::run_key_mass(
      backend,
      detail::prepare("key_mass", detail::lender(backend), detail::without_dropout(spec), options, q, k), lse,
      mass, options.workspace, detail::starts_of(q));
}

}  // namespace attn
