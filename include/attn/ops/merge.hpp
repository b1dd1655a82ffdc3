#pragma once

#include <cmath>
#include <concepts>
#include <cstdint>
#include <utility>

#include "attn/core/call.hpp"
#include "attn/core/math.hpp"
#include "attn/core/tensor.hpp"
#include "attn/core/transfer.hpp"
#include "attn/ops/attend.hpp"

namespace attn {

/// Attention over a part of the keys. `out` is not yet rounded to `T`, so merging adds no 16-bit error.
template <class T, class Space = Host>
struct Partial {
  Tensor<Real<T>, Space> out;
  Tensor<Real<T>, Space> lse;
};

namespace detail {

template <class S, class O>
void check_length_is_known(const S& spec, const O& options) {
  if (follows_length(without_dropout(spec).parts().rotation) && !options.length) {
    fail<ArgumentError>(
        "attend_partial: the rotation follows the sequence's length, and a part does not show "
        "it; expected Options::length");
  }
}

template <class B, class S, class Q, class... Keys>
auto attend_part(const char* operation, const B& backend, const S& spec, const OptionsFor<B>& options,
                 const Q& q, const Keys&... keys) {
  const auto tables = lender(backend);
  auto call = prepare_with_dropout(operation, tables, spec, options, q, keys...);
  call.sinks = {};
  return attend_new<Partial<typename Q::Value, typename B::Space>>(backend, call, options.workspace);
}

}  // namespace detail

/// `attend` over a part of the keys. Under a mask or a position encoder, say where the part and the queries
/// lie in the whole, with `k_start` and `q_start` or with positions. Sinks wait for `finish`.
template <Backend B, class S, TensorLike Q, TensorLike K, TensorLike V>
auto attend_partial(const B& backend, const S& spec, const Q& q, const K& k, const V& v,
                    const detail::OptionsFor<B>& options = {}) {
  detail::check_length_is_known(spec, options);
  return detail::attend_part("attend_partial", backend, spec, options, q, k, v);
}

template <Backend B, class S, TensorLike Q, KeyValues X>
auto attend_partial(const B& backend, const S& spec, const Q& q, const X& cache,
                    const detail::OptionsFor<B>& options = {}) {
  detail::check_length_is_known(spec, options);
  return detail::attend_part("attend_partial", backend, spec, options, q, cache);
}

namespace detail {

/// Joins one lane's share of a row of `part` into `out`. The joint log-sum-exp goes to memory of its own,
/// since every lane reads the old one.
template <class R>
struct MergeRow {
  std::int64_t dim;
  R* out;
  const R* lse;
  const R* part_out;
  const R* part_lse;
  R* joint_lse;

  ATTN_HD ATTN_DETAIL_INLINE void operator()(std::int64_t row, Lane lane) const {
    const double own = lse[row];
    const double other = part_lse[row];
    double joint = own;
    if (other != -kInfinity<double>) {
      const double peak = own > other ? own : other;
      const double own_weight = std::exp(own - peak);
      const double other_weight = std::exp(other - peak);
      const double total = own_weight + other_weight;
      for (std::int64_t i = row * dim + lane.first; i < (row + 1) * dim; i += lane.step) {
        out[i] = static_cast<R>((own_weight * out[i] + other_weight * part_out[i]) / total);
      }
      joint = peak + std::log(total);
    }
    if (lane.first == 0) joint_lse[row] = static_cast<R>(joint);
  }
};

template <class T, class Space>
void check_partial(const char* operation, const Partial<T, Space>& part) {
  check_four_axes(operation, "a part's out", part.out.shape());
  check_shape(operation, "a part's lse", part.lse.shape(),
              {part.out.extent(0), part.out.extent(1), part.out.extent(2)});
}

template <class B, class T, class Space>
void merge_into(const B& backend, Partial<T, Space>& sum, const Partial<T, Space>& part) {
  using R = Real<T>;
  check_partial("merge", sum);
  check_shape("merge", "a later part's out", part.out.shape(), sum.out.shape());
  check_shape("merge", "a later part's lse", part.lse.shape(), sum.lse.shape());
  const std::int64_t dim = sum.out.extent(3);
  auto joint_lse = unfilled<R>(backend, sum.lse.shape());
  for_each_row(
      backend, sum.lse.size(), dim,
      MergeRow<R>{dim, sum.out.data(), sum.lse.data(), part.out.data(), part.lse.data(), joint_lse.data()});
  sum.lse = std::move(joint_lse);
}

/// Adds the sink to one row, and rounds it.
template <class T, class Space, class R = Real<T>>
struct FinishRow {
  View<const R, Space> whole_out;
  const R* whole_lse;
  SinkLogits sinks;
  T* out;
  R* lse;

  ATTN_HD ATTN_DETAIL_INLINE void operator()(std::int64_t row, Lane lane) const {
    const std::int64_t dim = whole_out.extent(3);
    const Sunk<double> sunk =
        sinks.join(place_of(row, whole_out.extent(1), whole_out.extent(2)).head, double{whole_lse[row]});
    for (std::int64_t i = row * dim + lane.first; i < (row + 1) * dim; i += lane.step) {
      out[i] = convert<T>(whole_out.data()[i] * sunk.kept);
    }
    if (lane.first == 0) lse[row] = static_cast<R>(sunk.lse);
  }
};

}  // namespace detail

/// Joins results for the same queries over disjoint keys, by their log-sum-exps. Empty parts change nothing.
/// A temporary first part lends its memory to the result.
template <Backend B, class T, std::same_as<Partial<T, typename B::Space>>... Others>
Partial<T, typename B::Space> merge(const B& backend, Partial<T, typename B::Space>&& first,
                                    const Others&... others) {
  // Merging frees memory that it has read, which must happen in the order of this backend's stream.
  first.out.hand_over(backend.space());
  first.lse.hand_over(backend.space());
  (detail::merge_into(backend, first, others), ...);
  return std::move(first);
}

template <Backend B, class T, std::same_as<Partial<T, typename B::Space>>... Others>
Partial<T, typename B::Space> merge(const B& backend, const Partial<T, typename B::Space>& first,
                                    const Others&... others) {
  return merge(
      backend,
      Partial<T, typename B::Space>{cast<Real<T>>(backend, first.out), cast<Real<T>>(backend, first.lse)},
      others...);
}

/// The final result, once every part has been merged. The spec's sinks join here.
template <Backend B, class S, class T>
Result<T, typename B::Space> finish(const B& backend, const S& spec,
                                    const Partial<T, typename B::Space>& whole) {
  detail::check_partial("finish", whole);
  const auto tables = detail::lender(backend);
  const auto sinks =
      detail::bind_sinks("finish", detail::without_dropout(spec).parts().sinks, tables, whole.out.extent(1));
  Result<T, typename B::Space> result{detail::unfilled<T>(backend, whole.out.shape()),
                                      detail::unfilled<Real<T>>(backend, whole.lse.shape())};
  detail::for_each_row(backend, whole.lse.size(), whole.out.extent(3),
                       detail::FinishRow<T, typename B::Space>{whole.out, whole.lse.data(), sinks,
                                                               result.out.data(), result.lse.data()});
  return result;
}

}  // namespace attn
