#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "attn/cache/dense.hpp"
#include "attn/heads/grouped.hpp"
#include "attn/layer/linear.hpp"
#include "attn/layer/pool.hpp"
#include "attn/layer/rms_norm.hpp"
#include "attn/ops/attend.hpp"
#include "attn/select/evicting.hpp"

namespace attn {

/// The weights of an attention layer. Heads lie one after another along a projection's outputs.
template <Element T, class Space = Host>
struct Projections {
  Linear<T, Space> query = {};       ///< [heads * dim, width]
  Linear<T, Space> key = {};         ///< [kv_heads * dim, width]
  Linear<T, Space> value = {};       ///< [kv_heads * dim, width]
  Linear<T, Space> output = {};      ///< [any width, heads * dim]
  Tensor<T, Space> query_norm = {};  ///< [dim], or absent: the gain of an RMS norm on each head, as in Qwen3
  Tensor<T, Space> key_norm = {};    ///< the same for keys
  double norm_epsilon = 1e-6;
};

/// Self-attention with its projections: backend x heads x spec, and at each call a cache, which may evict.
/// Inputs and outputs are [batch, tokens, width]. The layer never changes, so threads may share one.
template <Backend B, class Heads, class S, Element T>
class Attention {
 public:
  using Space = typename B::Space;

  Attention(B backend, Heads heads, S spec, Projections<T, typename B::Space> weights)
      : Attention(std::move(backend), std::move(heads), std::move(spec),
                  std::make_shared<const Projections<T, Space>>(std::move(weights))) {}

  const B& backend() const { return backend_; }
  const Heads& heads() const { return heads_; }
  const S& spec() const { return spec_; }
  const Projections<T, Space>& weights() const { return *weights_; }

  /// This layer under other policies. The two share their weights.
  template <class Other>
  Attention<B, Heads, Other, T> with_spec(Other other) const {
    return {backend_, heads_, std::move(other), weights_};
  }

  /// This layer with fewer KV heads, each the mean of the consecutive ones that it replaces. It is lossy.
  Attention<B, heads::Gqa, S, T> pooled(std::int64_t kv_heads) const {
    const std::int64_t before = heads_.kv_heads();
    if (kv_heads < 1 || before % kv_heads != 0) {
      detail::fail<ShapeError>("pooled: kv_heads is ", kv_heads, "; expected a divisor of the layer's ",
                               before);
    }
    auto weights = *weights_;
    weights.key = detail::pool_heads(backend_, weights.key, before, kv_heads);
    weights.value = detail::pool_heads(backend_, weights.value, before, kv_heads);
    return {backend_, heads::Gqa{{heads_.heads(), kv_heads, heads_.dim()}}, spec_, std::move(weights)};
  }

  /// An empty cache that only grows, or that the caller evicts with `select::evict`.
  template <class Storage = cache::Dense>
  auto cache(const Storage& storage = {}, const Needs& needs = {}) const {
    return storage.template make<T, Space>(needs);
  }

  /// An empty cache that this layer evicts.
  template <class Storage, class Scorer, select::Budget Limit>
  auto cache(const Storage& storage, Scorer scorer, Limit budget,
             const select::Schedule& schedule = {}) const {
    auto empty = cache(storage, select::needs_of(scorer));
    return select::Evicting(std::move(empty), std::move(scorer), std::move(budget), schedule);
  }

  /// Attends within `x` alone.
  template <TensorLike X>
  Tensor<T, Space> operator()(const X& x) const {
    const auto [q, k, v] = project(x);
    auto joined = joined_heads(x);
    attend_into(backend_, spec_, by_head(q), by_head(k), by_head(v), {by_head(joined)});
    return detail::project(backend_, detail::read_only(joined), weights_->output);
  }

  /// Appends `x` to the cache and attends to all of it: a prefill, a further chunk, or one decoded token. If
  /// it throws, the cache is as it was.
  template <TensorLike X, KeyValues Cache>
  Tensor<T, Space> operator()(const X& x, Cache& cache) const {
    constexpr bool kEvicts = requires { cache.after_attending(backend_, spec_); };
    const auto [q, k, v] = project(x);
    auto joined = joined_heads(x);
    auto lse = detail::unfilled<Real<T>>(backend_, {x.extent(0), heads_.heads(), x.extent(1)});

    auto change = cache.transaction();
    cache.append(backend_, spec_, by_head(k), by_head(v));
    if constexpr (kEvicts) cache.before_attending(backend_, spec_, x.extent(1));
    attend_into(backend_, spec_, by_head(q), cache, {by_head(joined), lse});
    cache.observe(backend_, spec_, by_head(q), lse);
    auto y = detail::project(backend_, detail::read_only(joined), weights_->output);
    if constexpr (kEvicts) cache.after_attending(backend_, spec_);
    change.commit();
    return y;
  }

 private:
  template <Backend, class, class, Element>
  friend class Attention;

  Attention(B backend, Heads heads, S spec, std::shared_ptr<const Projections<T, typename B::Space>> weights)
      : backend_(std::move(backend)),
        heads_(std::move(heads)),
        spec_(std::move(spec)),
        weights_(std::move(weights)) {
    const std::int64_t all_heads = heads_.heads() * heads_.dim();
    check_linear("query", weights_->query, all_heads, width());
    check_linear("key", weights_->key, heads_.kv_heads() * heads_.dim(), width());
    check_linear("value", weights_->value, heads_.kv_heads() * heads_.dim(), width());
    check_linear("output", weights_->output, weights_->output.weight.extent(0), all_heads);
    check_vector("query_norm", weights_->query_norm, heads_.dim());
    check_vector("key_norm", weights_->key_norm, heads_.dim());
    detail::check_pairing("Attention", spec_.parts().rotation.pairing(), heads_.dim());
  }

  struct Projected {
    Tensor<T, Space> q;
    Tensor<T, Space> k;
    Tensor<T, Space> v;
  };

  std::int64_t width() const { return weights_->query.weight.extent(1); }

  template <class X>
  Projected project(const X& input) const {
    static_assert(std::same_as<typename X::Value, T>,
                  "attn: x must have the weights' element type; see attn::cast");
    static_assert(std::same_as<typename X::Space, Space>,
                  "attn: x is not in the backend's memory; use attn::to");
    const View<const T, Space> x = input;
    if (x.rank() != 3 || x.extent(2) != width()) {
      detail::fail<ShapeError>("Attention: x is ", x.shape(), "; expected [batch, tokens, ", width(), "]");
    }
    Projected all{detail::project(backend_, x, weights_->query), detail::project(backend_, x, weights_->key),
                  detail::project(backend_, x, weights_->value)};
    if (weights_->query_norm.given())
      detail::rms_norm(backend_, all.q, weights_->query_norm, weights_->norm_epsilon);
    if (weights_->key_norm.given())
      detail::rms_norm(backend_, all.k, weights_->key_norm, weights_->norm_epsilon);
    return all;
  }

  template <class X>
  Tensor<T, Space> joined_heads(const X& x) const {
    return detail::unfilled<T>(backend_, {x.extent(0), x.extent(1), heads_.heads() * heads_.dim()});
  }

  /// Sees [batch, tokens, heads * dim] as [batch, heads, tokens, dim].
  template <class Flat>
  auto by_head(Flat& flat) const {
    return token_major<Space>(flat.data(),
                              {flat.extent(0), flat.extent(1), flat.extent(2) / heads_.dim(), heads_.dim()});
  }

  static void check_vector(const std::string& name, const Tensor<T, Space>& vector, std::int64_t size) {
    if (vector.given()) detail::check_shape("Attention", name.c_str(), vector.shape(), {size});
  }

  static void check_linear(const std::string& name, const Linear<T, Space>& linear, std::int64_t outputs,
                           std::int64_t inputs) {
    if (linear.weight.rank() != 2 || linear.weight.size() == 0) {
      detail::fail<ShapeError>("Attention: ", name, ".weight is ", linear.weight.shape(),
                               "; expected [outputs, inputs]");
    }
    detail::check_shape("Attention", (name + ".weight").c_str(), linear.weight.shape(), {outputs, inputs});
    check_vector(name + ".bias", linear.bias, outputs);
  }

  B backend_;
  Heads heads_;
  S spec_;
  std::shared_ptr<const Projections<T, Space>> weights_;
};

}  // namespace attn
