#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "attn/cache/dense.hpp"
#include "attn/layer/yoco/block.hpp"
#include "attn/layer/yoco/cache.hpp"
#include "attn/layer/yoco/decoders.hpp"
#include "attn/layer/yoco/weights.hpp"

namespace attn {

/// A decoder that caches once. The self-decoder needs constant memory, and its output gives the keys and
/// values to which every block of the cross-decoder attends. So no later token depends on the cross-decoder,
/// and a prefill runs it for the last token alone.
///
/// `Self` is a `yoco::SlidingWindow` or a `yoco::Retention`. Inputs and outputs are hidden states, [batch,
/// tokens, width]. The model never changes, so threads may share one, and copies share their weights.
///
/// Formula: K = RoPE(norm(X) W_K) and V = norm(X) W_V, where X is the self-decoder's output.
///
/// Paper: Sun et al., "You Only Cache Once", 2024, arXiv:2405.05254.
template <Backend B, class Self, class CrossSpec, Element T>
class Yoco {
 public:
  using Space = typename B::Space;
  using Weights = yoco::Weights<typename Self::template Weights<T, Space>>;

  /// What each block of the self-decoder remembers: a `RingCache` or an `approx::RunningState`.
  using State = decltype(std::declval<const Self&>().template state<T, Space>());

  Yoco(B backend, Self self, yoco::CrossDecoder<CrossSpec> cross, Weights weights)
      : backend_(std::move(backend)), self_(std::move(self)), cross_(std::move(cross)) {
    check(weights);
    const std::int64_t width = weights.cache_norm.size();
    auto made = std::make_shared<Parts>();
    for (auto& block : weights.self_decoder) {
      made->self.emplace_back(detail::join("Yoco: self_decoder[", made->self.size(), "]"), std::move(block),
                              width, weights.norm_epsilon,
                              [&](auto own) { return self_.layer(backend_, std::move(own)); });
    }
    for (auto& block : weights.cross_decoder) {
      made->cross.emplace_back(detail::join("Yoco: cross_decoder[", made->cross.size(), "]"),
                               std::move(block), width, weights.norm_epsilon, [&](auto own) {
                                 return Reader(backend_, cross_.heads, cross_.causal(), std::move(own));
                               });
    }
    made->rest = std::move(weights);
    parts_ = std::move(made);
  }

  const B& backend() const { return backend_; }
  std::int64_t width() const { return parts_->rest.cache_norm.size(); }

  /// An empty cache, whose shared keys and values lie in this storage.
  template <class Storage = cache::Dense>
  auto cache(const Storage& storage = {}, const Needs& needs = {}) const {
    if (needs.mass || needs.queries > 0) {
      detail::fail<ArgumentError>(
          "Yoco: needs asks for mass or queries; expected neither, since the early exit ",
          "makes no queries for most tokens");
    }
    std::vector<State> states;
    while (states.size() < parts_->self.size()) states.push_back(self_.template state<T, Space>());
    return yoco::Cache(std::move(states), make_cache<T, Space>(storage, needs));
  }

  /// The full pass over `x` alone.
  template <TensorLike X>
  Tensor<T, Space> operator()(const X& x) const {
    DenseCache<T, Space> shared;
    const auto input = checked(x);
    return run(
        input, input.extent(1), shared,
        [](const SelfLayer& layer, const auto& normed, std::size_t /*block*/) { return layer(normed); });
  }

  /// Reads `x` after the tokens in the cache, and gives every token's output: a decoded token, or a prompt
  /// that is to be scored. If it throws, the cache is as it was.
  template <TensorLike X, class Shared>
  Tensor<T, Space> operator()(const X& x, yoco::Cache<State, Shared>& cache) const {
    return prefill(x, cache, checked(x).extent(1));
  }

  /// The same with the early exit: only the last `outputs` tokens go through the cross-decoder, and the
  /// result is [batch, outputs, width]. Pass 0 for all but a prompt's last chunk.
  template <TensorLike X, class Shared>
  Tensor<T, Space> prefill(const X& x, yoco::Cache<State, Shared>& cache, std::int64_t outputs = 1) const {
    const auto input = checked(x);
    detail::check_within("Yoco", "outputs", outputs, 0, input.extent(1));
    check(cache.states());
    auto change = cache.transaction();
    auto y = run(input, outputs, cache.shared(),
                 [&](const SelfLayer& layer, const auto& normed, std::size_t block) {
                   return layer(normed, cache.state(block));
                 });
    change.commit();
    return y;
  }

 private:
  using SelfLayer = decltype(std::declval<const Self&>().layer(
      std::declval<const B&>(), std::declval<typename Self::template Weights<T, Space>>()));
  using Reader = CacheReader<B, decltype(std::declval<yoco::CrossDecoder<CrossSpec>>().causal()), T>;

  struct Parts {
    std::vector<detail::ResidualBlock<SelfLayer, T, Space>> self;
    std::vector<detail::ResidualBlock<Reader, T, Space>> cross;
    Weights rest;  ///< its blocks have been moved from
  };

  void check(const Weights& weights) const {
    if (weights.self_decoder.empty() || weights.cross_decoder.empty()) {
      detail::fail<ArgumentError>("Yoco: self_decoder has ", weights.self_decoder.size(),
                                  " blocks and cross_decoder ", weights.cross_decoder.size(),
                                  "; expected 1 or more in each");
    }
    const heads::Gqa& heads = cross_.heads;
    detail::check_linear("Yoco", "key", weights.key, heads.kv_heads() * heads.dim(), detail::kAnySize);
    const std::int64_t inputs = weights.key.weight.extent(1);
    detail::check_linear("Yoco", "value", weights.value, heads.kv_heads() * heads.value_dim(), inputs);
    detail::check_shape("Yoco", "cache_norm", weights.cache_norm.shape(), {inputs});
    detail::check_vector("Yoco", "final_norm", weights.final_norm, inputs);
    detail::check_norm_epsilon("Yoco", weights.norm_epsilon);
  }

  void check(const std::vector<State>& states) const {
    if (states.size() != parts_->self.size()) {
      detail::fail<ArgumentError>("Yoco: the cache is for a self-decoder of ", states.size(),
                                  " blocks; expected ", parts_->self.size(),
                                  ", as this model's cache() makes");
    }
    for (const State& state : states) self_.check(state);
  }

  template <class X>
  View<const T, Space> checked(const X& x) const {
    return detail::checked_input<T, Space>("Yoco", "x", x, width());
  }

  Tensor<T, Space> normed(const Tensor<T, Space>& x, const Tensor<T, Space>& gain) const {
    return detail::rms_normed(backend_, x.data(), x.shape(), gain, parts_->rest.norm_epsilon);
  }

  template <class Shared>
  void append(const Tensor<T, Space>& x, Shared& shared) const {
    const auto source = normed(x, parts_->rest.cache_norm);
    const auto k = detail::project(backend_, source.view(), parts_->rest.key);
    const auto v = detail::project(backend_, source.view(), parts_->rest.value);
    const std::int64_t kv_heads = cross_.heads.kv_heads();
    shared.append(backend_, cross_.spec, detail::by_head(k, kv_heads), detail::by_head(v, kv_heads));
  }

  template <class Shared, class AttendSelf>
  Tensor<T, Space> run(View<const T, Space> input, std::int64_t outputs, Shared& shared,
                       const AttendSelf& attend_self) const {
    auto x = cast<T>(backend_, input);
    for (std::size_t block = 0; block < parts_->self.size(); ++block) {
      parts_->self[block].add_to(x, [&](const SelfLayer& layer, const Tensor<T, Space>& own) {
        return attend_self(layer, own, block);
      });
    }
    append(x, shared);
    if (outputs < x.extent(1)) x = cast<T>(backend_, x.view().slice(1, x.extent(1) - outputs, outputs));
    for (std::size_t block = 0; outputs > 0 && block < parts_->cross.size(); ++block) {
      parts_->cross[block].add_to(
          x, [&](const Reader& layer, const Tensor<T, Space>& own) { return layer.read(own, shared); });
    }
    shared.flush(backend_);
    if (parts_->rest.final_norm.given()) x = normed(x, parts_->rest.final_norm);
    return x;
  }

  B backend_;
  Self self_;
  yoco::CrossDecoder<CrossSpec> cross_;
  std::shared_ptr<const Parts> parts_;
};

template <class B, class Self, class CrossSpec, class Weights>
Yoco(B, Self, yoco::CrossDecoder<CrossSpec>, Weights) -> Yoco<B, Self, CrossSpec, typename Weights::Value>;

}  // namespace attn
