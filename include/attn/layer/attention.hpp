#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <type_traits>
#include <utility>

#include "attn/cache/dense.hpp"
#include "attn/heads/grouped.hpp"
#include "attn/layer/blend/chunk_of.hpp"
#include "attn/layer/grouped_steps.hpp"
#include "attn/layer/mla_steps.hpp"
#include "attn/layer/pool.hpp"
#include "attn/layer/shared_kv_steps.hpp"
#include "attn/select/dmc.hpp"
#include "attn/select/evicting.hpp"
#include "attn/select/quest_cache.hpp"

namespace attn {

namespace detail {

template <class Heads, class T, class Space>
using StepsFor =
    std::conditional_t<std::same_as<Heads, heads::Mla>, MlaSteps<T, Space>,
                       std::conditional_t<std::same_as<Heads, heads::SharedKv>, SharedKvSteps<T, Space>,
                                          GroupedSteps<Heads, T, Space>>>;

}  // namespace detail

template <Backend B, Element T>
class Blend;

/// Attention with its projections: backend x heads x spec, and at each call a cache, which may evict. Inputs
/// and outputs are [batch, tokens, width]. The layer never changes, so threads may share one, and copies
/// share their weights.
template <Backend B, class Heads, class S, Element T>
class Attention {
  using Steps = detail::StepsFor<Heads, T, typename B::Space>;

 public:
  using Space = typename B::Space;

  /// `MlaProjections` for `heads::Mla`, and otherwise `Projections`.
  using Weights = typename Steps::Weights;

  Attention(B backend, const Heads& heads, S spec, Weights weights)
      : Attention(backend, std::make_shared<const Steps>(backend, heads, std::move(weights)),
                  std::move(spec)) {}

  const B& backend() const { return backend_; }
  const Heads& heads() const { return steps_->heads(); }
  const Weights& weights() const { return steps_->weights(); }
  const S& spec() const { return spec_; }

  /// The factor on q . k: the spec's, or else the heads' default.
  double scale() const { return spec_.parts().scale.value_or(steps_->default_scale(spec_.parts().rotation)); }

  /// This layer under other policies. The two share their weights.
  template <class Other>
  Attention<B, Heads, Other, T> with_spec(Other other) const {
    return {backend_, steps_, std::move(other)};
  }

  /// This layer with fewer KV heads, each the mean of the consecutive ones that it replaces. It is lossy.
  auto pooled(std::int64_t kv_heads) const {
    static_assert(!std::same_as<Heads, heads::Mla>, "attn: MLA has one KV head, so there is nothing to pool");
    auto fewer = detail::pooled(backend_, weights(), heads().kv_heads(), kv_heads);
    const auto grouped = heads().with_kv_heads(kv_heads);
    return Attention<B, std::remove_const_t<decltype(grouped)>, S, T>{backend_, grouped, spec_,
                                                                      std::move(fewer)};
  }

  /// An empty cache that only grows, or that the caller evicts with `select::evict`.
  template <class Storage = cache::Dense>
  auto cache(const Storage& storage = {}, const Needs& needs = {}) const {
    return make_cache<T, Space>(storage, needs);
  }

  /// An empty cache that this layer evicts.
  template <class Storage, class Scorer>
  auto cache(const Storage& storage, Scorer scorer, const select::AnyBudget& budget,
             const select::Schedule& schedule = {}) const {
    auto empty = cache(storage, select::needs_of(scorer));
    return select::Evicting(std::move(empty), std::move(scorer), budget, schedule);
  }

  /// An empty cache that keeps everything, and of which a decoded token reads the best pages. Of the
  /// schedule, only `layer` and `prompt_tokens` matter.
  template <class Storage>
  auto cache(const Storage& storage, select::Quest quest, const select::AnyBudget& budget,
             const select::Schedule& schedule = {}) const {
    return select::QuestCache(backend_, cache(storage), quest, budget, schedule);
  }

  /// An empty cache that merges tokens.
  template <class Storage>
  auto cache(const Storage& storage, const select::Dmc& dmc) const {
    return select::DmcCache(cache(storage), dmc);
  }

  /// Attends within `x` alone.
  template <TensorLike X>
  Tensor<T, Space> operator()(const X& x) const {
    const auto q = queries(x);
    return attend(q, source_of(keys("x", x)), {});
  }

  /// The same, and `chunk` becomes the keys and values of `x`, for a `Blend`.
  template <TensorLike X>
  Tensor<T, Space> operator()(const X& x, ChunkKv<T, Space>& chunk, const ChunkOptions& options = {}) const {
    const auto q = queries(x);
    const Keys made = keys("x", x);
    auto y = attend(q, source_of(made, options.first_position), {.options = {.length = options.length}});
    chunk = detail::chunk_of(backend_, spec_.parts().rotation, made, heads().kv_heads(), options);
    return y;
  }

  /// Appends `x` to the cache and attends to all of it: a prefill, a further chunk, or one decoded token. If
  /// it throws, the cache is as it was.
  template <TensorLike X, KeyValues Cache>
  Tensor<T, Space> operator()(const X& x, Cache& cache) const {
    const auto q = queries(x);
    return step(q, keys("x", x), cache, [&](const Call& call) { return attend(q, cache.source(), call); });
  }

  /// The same, but a decoded token reads only what `pages` picks for it.
  template <TensorLike X, KeyValues Cache>
  Tensor<T, Space> operator()(const X& x, Cache& cache, select::QuestPages<T, Space>& pages) const {
    auto change = pages.transaction();
    pages.update(backend_, cache);  // before the append hides that the cache was cut back
    const auto q = queries(x);
    auto y = step(q, keys("x", x), cache, [&](const Call& call) {
      pages.update(backend_, cache);
      if (!pages.narrows(x.extent(1), cache)) return attend(q, cache.source(), call);
      Tensor<T, Space> holder;
      return pages.read(
          backend_, spec_, steps_->queries_for_keys(backend_, q, holder), cache,
          [&](const auto& policies, const auto& source) { return attend(policies, q, source, call); });
    });
    change.commit();
    return y;
  }

  template <TensorLike X, class Cache>
  Tensor<T, Space> operator()(const X& x, select::QuestCache<Cache>& cache) const {
    auto change = cache.transaction();
    auto y = (*this)(x, cache.storage(), cache.pages());
    cache.settle(backend_);
    change.commit();
    return y;
  }

  /// Appends or merges each token of `x`, as its key's channel says, or below as the caller does.
  template <TensorLike X, class Cache>
  Tensor<T, Space> operator()(const X& x, select::DmcCache<Cache>& cache) const {
    return merging_step(x, cache, nullptr);
  }

  template <TensorLike X, class Cache>
  Tensor<T, Space> operator()(const X& x, select::DmcCache<Cache>& cache,
                              const select::DmcDecisions& decisions) const {
    return merging_step(x, cache, &decisions);
  }

  /// The keys and values of another sequence, projected once for any number of calls to `cross`.
  template <TensorLike X>
  DenseCache<T, Space> cache_of(const X& other) const {
    DenseCache<T, Space> filled;
    append(keys("other", other), filled);
    return filled;
  }

  /// Cross-attention from `x`, whose tokens sit at `first_position` and onwards, to a cache, which does not
  /// change.
  template <TensorLike X, KeyValues Cache>
  Tensor<T, Space> cross(const X& x, const Cache& other, std::int64_t first_position = 0) const {
    const auto source = other.source();
    check_layout(source.shape());
    const auto q = queries(x);
    return attend(q, source, at_position(first_position, x));
  }

  /// The same to a sequence that is read only once.
  template <TensorLike X, TensorLike Y>
  Tensor<T, Space> cross(const X& x, const Y& other, std::int64_t first_position = 0) const {
    const auto q = queries(x);
    return attend(q, source_of(keys("other", other)), at_position(first_position, x));
  }

 private:
  template <Backend, class, class, Element>
  friend class Attention;
  template <Backend, Element>
  friend class Blend;

  using Keys = detail::JoinedKeys<T, Space>;
  using Call = detail::LayerCall<T, Space>;

  Attention(B backend, std::shared_ptr<const Steps> steps, S spec)
      : backend_(std::move(backend)), steps_(std::move(steps)), spec_(std::move(spec)) {
    steps_->check_rotation(spec_.parts().rotation);
  }

  template <class X>
  Tensor<T, Space> queries(const X& x) const {
    return steps_->queries(backend_,
                           detail::checked_input<T, Space>("Attention", "x", x, steps_->query_width()));
  }

  template <class X>
  Keys keys(const char* name, const X& x) const {
    return steps_->keys(backend_, detail::checked_input<T, Space>("Attention", name, x, steps_->key_width()));
  }

  template <class Cache>
  void append(const Keys& made, Cache& cache) const {
    const auto k = detail::by_head(made.keys, heads().kv_heads());
    if constexpr (std::derived_from<Heads, heads::Gqa>) {
      cache.append(backend_, spec_, k, detail::by_head(made.values, heads().kv_heads()));
    } else {
      cache.append(backend_, spec_, k, ValuesInKeys{heads().layout().value_dim});
    }
  }

  /// It has a cache's type, so that calls with and without one share a compiled kernel.
  detail::CacheSource<T, Space> source_of(const Keys& made, std::int64_t first_position = 0) const {
    const auto tokens = static_cast<std::int32_t>(made.keys.extent(1));
    const std::int32_t first =
        detail::checked_start("Attention", "the first position", first_position, made.keys.extent(1));
    return detail::source_over_copies<T, Space>({.extents = {},
                                                 .counts = {.added = tokens},
                                                 .positions = {.first = first},
                                                 .ends = {.added = first + tokens}},
                                                made.keys_by_head(heads().layout()),
                                                made.values_by_head(heads().layout()));
  }

  void check_layout(const SourceShape& held) const {
    const detail::HeadLayout own = heads().layout();
    detail::check_shape("cross", "the cache's [kv_heads, key dim, value dim]",
                        {held.kv_heads, held.dim, held.value_dim},
                        {own.kv_heads, own.key_dim, own.value_dim});
  }

  template <class X>
  static Call at_position(std::int64_t first_position, const X& x) {
    return {.options = {.q_start =
                            detail::checked_start("cross", "first_position", first_position, x.extent(1))}};
  }

  /// One call on a cache, which gets `made`. `read(call)` attends, once they are in it. `q` has the
  /// queries of the latest tokens, for the cache to record.
  template <class Cache, class Read>
  Tensor<T, Space> step(const Tensor<T, Space>& q, Keys made, Cache& cache, const Read& read) const {
    const std::int64_t tokens = made.keys.extent(1);
    auto lse = detail::unfilled<Real<T>>(backend_, {q.extent(0), heads().heads(), q.extent(1)});

    auto change = cache.transaction();
    append(std::exchange(made, {}), cache);
    if constexpr (requires { cache.before_attending(backend_, spec_, 1); })
      cache.before_attending(backend_, spec_, tokens);
    auto y = read(Call{.lse = lse});
    steps_->observe(backend_, spec_, q, lse, cache);
    cache.flush(backend_);
    if constexpr (requires { cache.after_attending(backend_, spec_); })
      cache.after_attending(backend_, spec_);
    change.commit();
    return y;
  }

  template <class X, class Cache>
  Tensor<T, Space> merging_step(const X& x, Cache& cache, const select::DmcDecisions* decisions) const {
    auto q = queries(x);
    Keys made = keys("x", x);
    View<const T, Space> v;
    if (made.values.given()) v = detail::by_head(made.values, heads().kv_heads());
    return cache.step(
        backend_, spec_, detail::by_head(q, heads().heads()), detail::by_head(made.keys, heads().kv_heads()),
        v, heads().layout().value_dim, decisions,
        [&](const auto& policies, const auto& source) { return attend(policies, q, source, {}); });
  }

  template <class Source>
  Tensor<T, Space> attend(const Tensor<T, Space>& q, const Source& source, const Call& call) const {
    return attend(spec_, q, source, call);
  }

  template <class Policies, class Source>
  Tensor<T, Space> attend(const Policies& policies, const Tensor<T, Space>& q, const Source& source,
                          const Call& call) const {
    const auto joined = steps_->attend(backend_, policies, q, source, call);
    return detail::project(backend_, joined.view(), weights().output);
  }

  B backend_;
  std::shared_ptr<const Steps> steps_;
  S spec_;
};

template <class B, class Heads, class S, class Weights>
Attention(B, Heads, S, Weights) -> Attention<B, Heads, S, typename Weights::Value>;

}  // namespace attn
