#pragma once

#include <cmath>
#include <cstdint>
#include <utility>

#include "attn/core/linear.hpp"
#include "attn/core/rotate.hpp"
#include "attn/layer/joined_heads.hpp"
#include "attn/layer/projections.hpp"
#include "attn/layer/rms_norm.hpp"
#include "attn/ops/attend.hpp"

namespace attn::detail {

/// The weights of a layer whose queries, keys and values are each one projection, and the steps of its calls.
template <class Heads, class T, class Space>
class GroupedSteps {
 public:
  using Weights = Projections<T, Space>;

  template <class B>
  GroupedSteps(const B& /*backend*/, const Heads& heads, Weights weights)
      : heads_(heads), weights_(std::move(weights)) {
    check_linear("Attention", "query", weights_.query, heads.heads() * heads.dim(), kAnySize);
    check_linear("Attention", "key", weights_.key, heads.kv_heads() * heads.dim(), kAnySize);
    if (!heads.layout().values_in_keys) {
      check_linear("Attention", "value", weights_.value, heads.kv_heads() * heads.value_dim(), key_width());
    } else if (weights_.value.weight.given() || weights_.value.bias.given()) {
      fail<ArgumentError>(
          "Attention: value was given to heads whose keys are their values; expected key alone");
    }
    check_linear("Attention", "output", weights_.output, kAnySize, heads.heads() * heads.value_dim());
    check_vector("Attention", "query_norm", weights_.query_norm, heads.dim());
    check_vector("Attention", "key_norm", weights_.key_norm, heads.dim());
    check_norm_epsilon("Attention", weights_.norm_epsilon);
  }

  const Heads& heads() const { return heads_; }
  const Weights& weights() const { return weights_; }
  std::int64_t query_width() const { return weights_.query.weight.extent(1); }
  std::int64_t key_width() const { return weights_.key.weight.extent(1); }

  template <class R>
  void check_rotation(const R& rotation) const {
    check_pairing("Attention", rotation.pairing(), heads_.dim());
  }

  template <class R>
  double default_scale(const R& /*rotation*/) const {
    return 1 / std::sqrt(static_cast<double>(heads_.dim()));
  }

  template <class B>
  Tensor<T, Space> queries(const B& backend, View<const T, Space> x) const {
    return project_and_norm(backend, x, weights_.query, weights_.query_norm, weights_.norm_epsilon);
  }

  template <class B>
  JoinedKeys<T, Space> keys(const B& backend, View<const T, Space> x) const {
    JoinedKeys<T, Space> made{
        project_and_norm(backend, x, weights_.key, weights_.key_norm, weights_.norm_epsilon)};
    if (weights_.value.weight.given()) made.values = project(backend, x, weights_.value);
    return made;
  }

  template <class B, class S, class Source>
  Tensor<T, Space> attend(const B& backend, const S& spec, const Tensor<T, Space>& q, const Source& source,
                          const LayerCall<T, Space>& call) const {
    auto out = joined_output(backend, heads_, q);
    attend_into(backend, spec, by_head(q, heads_.heads()), source, {by_head(out, heads_.heads()), call.lse},
                call.options);
    return out;
  }

  /// The queries as they meet a cache's keys, by head. `holder` owns them if they had to be made.
  template <class B>
  View<const T, Space> queries_for_keys(const B& /*backend*/, const Tensor<T, Space>& q,
                                        Tensor<T, Space>& /*holder*/) const {
    return by_head(q, heads_.heads());
  }

  /// Shows the cache the queries that have just attended to it.
  template <class B, class S, class Cache>
  void observe(const B& backend, const S& spec, const Tensor<T, Space>& q, const Tensor<Real<T>, Space>& lse,
               Cache& cache) const {
    cache.observe(backend, spec, by_head(q, heads_.heads()), lse);
  }

 private:
  Heads heads_;
  Weights weights_;
};

}  // namespace attn::detail
