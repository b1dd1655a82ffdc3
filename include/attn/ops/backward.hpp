#pragma once

#include <cstdint>
#include <type_traits>

#include "attn/core/gradient_job.hpp"
#include "attn/core/scratch.hpp"
#include "attn/core/tensor.hpp"
#include "attn/ops/attend.hpp"
#include "attn/ops/prepare.hpp"
#include "attn/ops/table_gradients.hpp"

namespace attn {

/// Each has the shape of what it belongs to. A table that the spec lacks is not `given()`.
template <class T, class Space = Host>
struct Gradients {
  Tensor<T, Space> q;
  Tensor<T, Space> k;
  Tensor<T, Space> v;
  Tensor<Real<T>, Space> bias;      ///< of `score::Bias`, summed over the axes along which it is broadcast
  Tensor<Real<T>, Space> t5_table;  ///< of `position::T5Bias`
  Tensor<Real<T>, Space> sinks;     ///< of `score::Sinks`
};

/// The caller's memory for gradients, with any strides. It is overwritten, and must not overlap the inputs. A
/// table that is left out is not computed.
template <class T, class Space = Host>
struct GradientOutputs {
  View<T, Space> q = {};
  View<T, Space> k = {};
  View<T, Space> v = {};
  View<Real<T>, Space> bias = {};
  View<Real<T>, Space> t5_table = {};
  View<Real<T>, Space> sinks = {};
};

/// Borrows a result, or the gradient of one: from a `Result`, from `{out, lse}`, or from an `out` alone.
template <class T, class Space = Host>
struct ResultView {
  View<const T, Space> out;
  View<const Real<T>, Space> lse;

  ResultView(const Result<T, Space>& result) : out(result.out), lse(result.lse) {}

  template <TensorLike Out, TensorLike Lse = View<const Real<T>, Space>>
  ResultView(const Out& given_out, const Lse& given_lse = {}) : out(given_out), lse(given_lse) {
    static_assert(std::is_same_v<typename Out::Value, T> && std::is_same_v<typename Lse::Value, Real<T>>,
                  "attn: out and its gradient must have q's element type, and lse attn::Real of that");
  }
};

namespace detail {

template <class B, class Q>
using ResultViewFor = std::type_identity_t<ResultView<typename Q::Value, typename B::Space>>;

template <class B, class Q>
using GradientOutputsFor = std::type_identity_t<GradientOutputs<typename Q::Value, typename B::Space>>;

inline void check_table(const char* operation, const char* name, const Shape& given, const Shape& table) {
  if (given.rank() == 0) return;
  if (table.rank() == 0) {
    fail<ArgumentError>(operation, ": ", name, " was asked for, and the spec has no such table; expected it ",
                        "to be left out");
  }
  check_shape(operation, name, given, table);
}

template <class B, class C>
std::int64_t backward_bytes(const B& backend, const C& call, const TableShapes& tables) {
  Arena arena;
  arena.take<double>(element_count(tables.by_distance));
  return arena.used() + backend.backward_bytes(call);
}

template <class B, class Parts, class C, class T, class Space>
void run_backward(const char* operation, const B& backend, const Parts& parts, const C& call,
                  const ResultView<T, Space>& result, const ResultView<T, Space>& grad,
                  const GradientOutputs<T, Space>& to, Workspace<Space> workspace) {
  const Shape out = out_shape(call.q.shape(), call.problem);
  check_shape(operation, "the result's out", result.out.shape(), out);
  check_shape(operation, "the result's lse", result.lse.shape(), lse_shape(out));
  check_shape(operation, "grad_out", grad.out.shape(), out);
  if (grad.lse.given()) check_shape(operation, "grad_lse", grad.lse.shape(), lse_shape(out));
  check_shape(operation, "the gradient of q", to.q.shape(), call.q.shape());
  check_shape(operation, "the gradient of k", to.k.shape(), call.source.keys.shape());
  check_shape(operation, "the gradient of v", to.v.shape(), call.source.values.shape());
  const TableShapes tables = table_shapes(parts);
  check_table(operation, "the gradient of bias", to.bias.shape(), tables.bias);
  check_table(operation, "the gradient of t5_table", to.t5_table.shape(), tables.t5_table);
  check_table(operation, "the gradient of sinks", to.sinks.shape(), tables.sinks);

  const Scratch<Space> scratch(backward_bytes(backend, call, tables), workspace, backend.space(),
                               "attn::backward_workspace_bytes");
  Arena arena(scratch.data());
  auto* const distances = arena.take<double>(element_count(tables.by_distance));
  using Sums = View<double, Space>;
  const Sums by_distance = to.t5_table.given() ? Sums(distances, tables.by_distance) : Sums();
  backend.backward(call,
                   GradientJob<T, Space>{result.out, result.lse, grad.out, grad.lse, to.q, to.k, to.v,
                                         with_four_axes(to.bias), by_distance, to.sinks},
                   scratch.data() + arena.used());
  sum_buckets(backend, parts, by_distance, to.t5_table);
}

}  // namespace detail

/// The gradients of a loss through `attend`, given its `result` for the same spec, tensors and options.
/// `grad_out` is the loss's gradient by `result.out`, or `{that, its gradient by result.lse}`.
///
/// Weights are made again from `lse`, tile by tile, so working memory is linear. Results have the same bits
/// in every run.
template <Backend B, class S, TensorLike Q, TensorLike K, TensorLike V>
auto backward(const B& backend, const S& spec, const Q& q, const K& k, const V& v,
              const detail::ResultViewFor<B, Q>& result, const detail::ResultViewFor<B, Q>& grad_out,
              const detail::OptionsFor<B>& options = {}) {
  using T = typename Q::Value;
  const auto lender = detail::lender(backend);
  const auto call = detail::prepare_with_dropout("backward", lender, spec, options, q, k, v);
  const auto& parts = detail::without_dropout(spec).parts();
  const detail::TableShapes tables = detail::table_shapes(parts);
  Gradients<T, typename B::Space> grads{detail::unfilled<T>(backend, q.shape()),
                                        detail::unfilled<T>(backend, k.shape()),
                                        detail::unfilled<T>(backend, v.shape()),
                                        detail::unfilled<Real<T>>(backend, tables.bias),
                                        detail::unfilled<Real<T>>(backend, tables.t5_table),
                                        detail::unfilled<Real<T>>(backend, tables.sinks)};
  detail::run_backward("backward", backend, parts, call, result, grad_out,
                       {grads.q, grads.k, grads.v, grads.bias, grads.t5_table, grads.sinks},
                       options.workspace);
  return grads;
}

/// `backward` into the caller's memory. Given a workspace too, `Cpu` allocates nothing.
template <Backend B, class S, TensorLike Q, TensorLike K, TensorLike V>
void backward_into(const B& backend, const S& spec, const Q& q, const K& k, const V& v,
                   const detail::ResultViewFor<B, Q>& result, const detail::ResultViewFor<B, Q>& grad_out,
                   const detail::GradientOutputsFor<B, Q>& outputs,
                   const detail::OptionsFor<B>& options = {}) {
  detail::run_backward(
      "backward_into", backend, detail::without_dropout(spec).parts(),
      detail::prepare_with_dropout("backward_into", detail::lender(backend), spec, options, q, k, v), result,
      grad_out, outputs, options.workspace);
}

/// The size of `Options::workspace` that `backward` needs for these shapes, on this backend with this many
/// threads.
template <Backend B, class S, TensorLike Q, TensorLike K, TensorLike V>
std::int64_t backward_workspace_bytes(const B& backend, const S& spec, const Q& q, const K& k, const V& v) {
  constexpr const char* kName = "backward_workspace_bytes";
  const auto tables = detail::lender(backend, detail::CallUse::Measure);
  return detail::Scratch<typename B::Space>::to_lend(
      detail::backward_bytes(backend, detail::prepare_with_dropout(kName, tables, spec, {}, q, k, v),
                             detail::table_shapes(detail::without_dropout(spec).parts())));
}

}  // namespace attn
