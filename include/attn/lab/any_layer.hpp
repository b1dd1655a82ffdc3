#pragma once

#include <cstdint>
#include <memory>
#include <utility>

#include "attn/cache/dense.hpp"
#include "attn/lab/angle_table.hpp"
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

  // What eviction asks of a spec. See `SpecForEviction`.
  virtual std::uint64_t fingerprint(std::int32_t last) const = 0;
  virtual AngleTable<Space> angles(const Cache& cache, const Problem& problem,
                                   Tensor<double, Space>& holder) const = 0;
  virtual Result<float, Space> attend(View<const float, Space> q, const Cache& cache) const = 0;
  virtual Floats key_mass(View<const float, Space> q, const Cache& cache, const Floats& lse) const = 0;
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

  std::uint64_t fingerprint(std::int32_t last) const override {
    return attn::detail::fingerprint(rotation(), last);
  }

  AngleTable<Space> angles(const Cache& cache, const Problem& problem,
                           Tensor<double, Space>& holder) const override {
    return tabulate_angles(layer_.backend(), rotation(), cache, problem, holder);
  }

  Result<float, Space> attend(View<const float, Space> q, const Cache& cache) const override {
    return attn::attend(layer_.backend(), layer_.spec(), q, cache);
  }

  Floats key_mass(View<const float, Space> q, const Cache& cache, const Floats& lse) const override {
    return attn::key_mass(layer_.backend(), layer_.spec(), q, cache, lse);
  }

 private:
  const auto& rotation() const { return layer_.spec().parts().rotation; }

  Attention<B, heads::Gqa, S, float> layer_;
};

template <Backend B, class S>
std::shared_ptr<const AnyLayer<B>> any_layer(const StoredLayer<B>& weights, S spec) {
  return std::make_shared<LayerWith<B, S>>(weights, std::move(spec));
}

}  // namespace attn::lab::detail
