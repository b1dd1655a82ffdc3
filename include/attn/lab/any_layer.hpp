#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "attn/cache/dense.hpp"
#include "attn/lab/decoder_cache.hpp"
#include "attn/lab/files.hpp"
#include "attn/lab/model_spec.hpp"
#include "attn/layer/attention.hpp"
#include "attn/layer/blend.hpp"

namespace attn::lab::detail {

template <Backend B>
using StoredLayer = Attention<B, heads::Gqa, ModelSpec, float>;

/// Any other policy may read `q_index`, look ahead, or hold a table of the call's size.
template <class S>
inline constexpr bool kIsPlainlyCausal =
    std::same_as<S, ModelSpec> || std::same_as<S, Spec<position::Rope, mask::Window>> ||
    std::same_as<S, Spec<position::Rope, mask::Causal>>;

/// An attention layer with its spec's type erased, so that each of a model's layers can have another.
template <Backend B>
class AnyLayer {
 public:
  using Space = typename B::Space;
  using Floats = Tensor<float, Space>;
  using Cache = AnyCache<B>;

  virtual ~AnyLayer() = default;

  virtual Floats read(const Floats& x, LayerCache<B>& cache) const = 0;
  virtual Floats read(const Floats& x, ChunkKv<float, Space>& chunk, const ChunkOptions& options) const = 0;
  virtual Floats read(const Floats& x, Blend<B>& blend, const typename Blend<B>::Chunks& chunks,
                      LayerCache<B>& cache) const = 0;
  virtual std::vector<double> frequencies(std::int64_t length) const = 0;
  virtual void narrow(Cache& cache, const Needs& remaining) const = 0;

  /// Whether a text read in several calls is known to give what one call would.
  virtual bool is_divisible() const = 0;

  virtual std::shared_ptr<const AnyLayer> with_weights_of(const StoredLayer<B>& other) const = 0;

  /// With this, a layer stands in for its spec in `select::evict`.
  virtual void gather(select::Evidence<float, Space>& evidence) const = 0;
};

template <Backend B, class S>
class LayerWith final : public AnyLayer<B> {
  using Space = typename B::Space;
  using Floats = Tensor<float, Space>;
  using Cache = AnyCache<B>;

 public:
  LayerWith(const StoredLayer<B>& weights, S spec) : layer_(weights.with_spec(std::move(spec))) {}

  Floats read(const Floats& x, LayerCache<B>& cache) const override {
    // Other specs would need a second kernel, which every user's policy would then pay to compile.
    if constexpr (attn::detail::kIgnoresIndices<S>) {
      return layer_(x, cache, cache.pages());
    } else {
      if (cache.pages().pages_read() == 0) return layer_(x, cache);
      fail<ArgumentError>(
          "Decoder: Quest met a layer whose mask or modifier may read k_index; expected Causal, "
          "Window, SoftCap, Temperature, Alibi or T5Bias");
    }
  }

  Floats read(const Floats& x, ChunkKv<float, Space>& chunk, const ChunkOptions& options) const override {
    return layer_(x, chunk, options);
  }

  Floats read(const Floats& x, Blend<B>& blend, const typename Blend<B>::Chunks& chunks,
              LayerCache<B>& cache) const override {
    return blend(layer_, x, chunks, cache);
  }

  std::vector<double> frequencies(std::int64_t length) const override {
    return attn::detail::frequencies_at(layer_.spec().parts().rotation, length);
  }

  void narrow(Cache& cache, const Needs& remaining) const override {
    cache.narrow(layer_.backend(), layer_.spec(), remaining);
  }

  bool is_divisible() const override {
    return kIsPlainlyCausal<S> && !attn::detail::follows_length(layer_.spec().parts().rotation);
  }

  std::shared_ptr<const AnyLayer<B>> with_weights_of(const StoredLayer<B>& other) const override {
    return std::make_shared<LayerWith>(other, layer_.spec());
  }

  void gather(select::Evidence<float, Space>& evidence) const override {
    select::gather(layer_.backend(), layer_.spec(), evidence);
  }

 private:
  Attention<B, heads::Gqa, S, float> layer_;
};

template <Backend B, class S>
std::shared_ptr<const AnyLayer<B>> any_layer(const StoredLayer<B>& weights, S spec) {
  return std::make_shared<LayerWith<B, S>>(weights, std::move(spec));
}

}  // namespace attn::lab::detail
