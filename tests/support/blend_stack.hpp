#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "attn/library.hpp"
#include "support/tensors.hpp"

/// A model of one layer four times over, each time with a residual connection, for blending on any backend.
/// Its inputs and results are on the host.
template <class B, class Heads, class S, class T>
class BlendStack {
  using Space = typename B::Space;

 public:
  using Chunk = std::vector<attn::ChunkKv<T, Space>>;
  using Blend = attn::Blend<B, T>;

  static constexpr std::size_t kLayers = 4;

  explicit BlendStack(attn::Attention<B, Heads, S, T> layer) : layer_(std::move(layer)) {}

  const auto& layer() const { return layer_; }

  template <class... Arguments>
  auto caches(const Arguments&... arguments) const {
    return std::vector(kLayers, layer_.cache(arguments...));
  }

  template <class Caches>
  attn::Tensor<T> read(attn::View<const T> x, Caches& caches) const {
    return run(x, [&](std::size_t i, auto& in) { return layer_(in, caches[i]); });
  }

  attn::Tensor<T> read(attn::View<const T> x) const {
    auto fresh = caches();
    return read(x, fresh);
  }

  Chunk chunk(attn::View<const T> x, const attn::ChunkOptions& options = {}) const {
    Chunk made(kLayers);
    run(x, [&](std::size_t i, auto& in) { return layer_(in, made[i], options); });
    return made;
  }

  /// The chunks of these sizes that `x` starts with.
  std::vector<Chunk> chunks(attn::View<const T> x, const std::vector<std::int64_t>& sizes,
                            const attn::ChunkOptions& options = {}) const {
    std::vector<Chunk> all;
    std::int64_t first = 0;
    for (const std::int64_t size : sizes) {
      all.push_back(chunk(x.slice(1, first, size), options));
      first += size;
    }
    return all;
  }

  Blend blend(attn::select::AnyBlendScorer<B, T> scorer, const attn::select::Recompute& recompute) const {
    return {layer_.backend(), {.layers = kLayers}, std::move(scorer), recompute};
  }

  static typename Blend::Chunks of_layer(const std::vector<Chunk>& chunks, std::size_t i) {
    typename Blend::Chunks parts;
    for (const Chunk& chunk : chunks) parts.push_back(&chunk[i]);
    return parts;
  }

  /// The last hidden states of the tokens that went through every layer.
  template <class Caches>
  attn::Tensor<T> blended(Blend& blend, attn::View<const T> x, const std::vector<Chunk>& chunks,
                          Caches& caches) const {
    return run(x, [&](std::size_t i, auto& in) {
      auto y = blend(layer_, in, of_layer(chunks, i), caches[i]);
      in = blend.remaining(std::move(in));
      return y;
    });
  }

  attn::Tensor<T> blended(Blend blend, attn::View<const T> x, const std::vector<Chunk>& chunks) const {
    auto fresh = caches();
    return blended(blend, x, chunks, fresh);
  }

 private:
  template <class Attend>
  attn::Tensor<T> run(attn::View<const T> x, const Attend& attend) const {
    attn::Tensor<T> hidden = attn::to_host(x);
    for (std::size_t i = 0; i < kLayers; ++i) {
      auto in = attn::to(layer_.backend(), hidden);
      const attn::Tensor<T> y = attn::to_host(attend(i, in));
      hidden = attn::to_host(in);
      std::transform(y.begin(), y.end(), hidden.begin(), hidden.begin(), [](T a, T b) {
        return attn::detail::convert<T>(attn::detail::convert<double>(a) + attn::detail::convert<double>(b));
      });
    }
    return hidden;
  }

  attn::Attention<B, Heads, S, T> layer_;
};
