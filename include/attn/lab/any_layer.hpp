#pragma once

#include <memory>
#include <utility>

#include "attn/cache/dense.hpp"
#include "attn/lab/model_spec.hpp"
#include "attn/layer/attention.hpp"

namespace attn::lab::detail {

template <Backend B>
using StoredLayer = Attention<B, heads::Gqa, ModelSpec, float>;

/// An attention layer with its spec's type erased, so that each of a model's layers can have another.
template <Backend B>
class AnyLayer {
 public:
  using Space = typename B::Space;
  using Floats = Tensor<float, Space>;
  using Cache = DenseCache<float, Space>;

  virtual ~AnyLayer() = default;

  virtual Floats read(const Floats& x, Cache& cache) const = 0;

  virtual std::shared_ptr<const AnyLayer> with_weights_of(const StoredLayer<B>& other) const = 0;

  /// With this, a layer stands in for its spec in `select::evict`.
  virtual void gather(select::Evidence<float, Space>& evidence) const = 0;
};

template <Backend B, class S>
class LayerWith final : public AnyLayer<B> {
  using Space = typename B::Space;
  using Floats = Tensor<float, Space>;
  using Cache = DenseCache<float, Space>;

 public:
  LayerWith(const StoredLayer<B>& weights, S spec) : layer_(weights.with_spec(std::move(spec))) {}

  Floats read(const Floats& x, Cache& cache) const override { return layer_(x, cache); }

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
