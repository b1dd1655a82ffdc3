#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "attn/core/random.hpp"
#include "attn/heads/all.hpp"
#include "attn/lab/decoder.hpp"
#include "attn/lab/stopwatch.hpp"
#include "attn/layer/attention.hpp"
#include "attn/mask/causal.hpp"
#include "attn/position/rope.hpp"

namespace attn::lab::detail {

/// One layer, decoding one token after `cached` others.
struct HeadSpeedRow {
  std::string variant;
  std::int64_t cached = 0;
  std::int64_t cache_bytes = 0;  ///< the payload that its cache reports
  std::int64_t parameters = 0;
  double decode_ms = std::numeric_limits<double>::infinity();  ///< the best run, projections included
};

/// The sizes of a layer of DeepSeek-V2-Lite.
inline constexpr std::int64_t kTimedWidth = 2048;
inline constexpr std::int64_t kTimedHeads = 16;
inline constexpr std::int64_t kTimedDim = 128;
inline constexpr std::int64_t kTimedRopeDim = 64;

/// Uniform numbers with this standard deviation.
template <class B>
Tensor<float, typename B::Space> seeded_noise(const B& backend, const Shape& shape, std::int64_t stream,
                                              double spread) {
  Tensor<float> x(shape, attn::detail::Uninitialised{});
  const double range = std::sqrt(12.0) * spread;
  for (std::int64_t i = 0; i < x.size(); ++i)
    x.data()[i] = static_cast<float>(range * (attn::detail::uniform(stream, i) - 0.5));
  return attn::to(backend, x);
}

/// A layer with random weights, whatever its heads.
template <class B>
class TimedLayer {
  using Space = typename B::Space;
  using Floats = Tensor<float, Space>;
  using Cache = DenseCache<float, Space>;

 public:
  template <class Heads>
  TimedLayer(const B& backend, std::string name, const Heads& heads) : name_(std::move(name)) {
    const auto spec = attn::spec().position(position::Rope{{.dim = kTimedRopeDim}}).mask(mask::Causal{});
    const Attention layer{backend, heads, spec, weights(backend, heads)};
    cache_of_ = [layer](View<const float, Space> x) { return layer.cache_of(x); };
    decode_ = [layer](const Floats& x, Cache& cache) {
      layer(x, cache);
      layer.backend().synchronise();
    };
  }

  /// Fills the cache, and decodes once so that it has made room before it is timed.
  HeadSpeedRow start(View<const float, Space> text, const Floats& token) {
    cache_ = Cache();  // frees the last one first
    cache_ = cache_of_(text);
    HeadSpeedRow row{name_, cache_.size(), cache_.bytes().payload, parameters_};
    decode_(token, cache_);
    return row;
  }

  double milliseconds(const Floats& token) {
    const auto undone = cache_.transaction();
    Stopwatch watch;
    decode_(token, cache_);
    return 1000 * watch.lap();
  }

 private:
  template <class Heads>
  auto weights(const B& backend, const Heads& heads) {
    const auto matrix = [&](std::int64_t outputs, std::int64_t inputs = kTimedWidth) {
      parameters_ += outputs * inputs;
      return seeded_noise(backend, {outputs, inputs}, parameters_,
                          1 / std::sqrt(static_cast<double>(inputs)));
    };
    typename attn::detail::StepsFor<Heads, float, Space>::Weights all{
        .query = {matrix(heads.heads() * heads.dim())},
        .output = {matrix(kTimedWidth, heads.heads() * heads.value_dim())}};
    if constexpr (std::same_as<Heads, heads::Mla>) {
      all.kv_down = {matrix(heads.cache_width())};
      all.kv_up = matrix(heads.heads() * (heads.nope_dim() + heads.value_dim()), heads.kv_rank());
    } else {
      all.key = {matrix(heads.kv_heads() * heads.dim())};
      if (std::same_as<Heads, heads::Gqa>) all.value = {matrix(heads.kv_heads() * heads.value_dim())};
    }
    return all;
  }

  std::string name_;
  std::int64_t parameters_ = 0;
  std::function<Cache(View<const float, Space>)> cache_of_;
  std::function<void(const Floats&, Cache&)> decode_;
  Cache cache_;
};

/// Times a decoded token in fp32 layers of 16 heads of 128 on a width of 2,048, which differ in their KV
/// heads: MHA, GQA with 4, the same with K = V, MQA, and MLA with a latent of 512 + 64. At each count of
/// `cached` tokens they run in turns, so that a busy machine slows all alike.
template <Backend B>
std::vector<HeadSpeedRow> time_heads(const B& backend, std::span<const std::int64_t> cached,
                                     const Progress& progress = {}) {
  constexpr int kRounds = 15;
  for (const std::int64_t count : cached) {
    if (count < 1)
      attn::detail::fail<ArgumentError>("time_heads: cached holds ", count, "; expected 1 or more");
  }
  std::vector<TimedLayer<B>> layers;
  layers.emplace_back(backend, "MHA", heads::Gqa{{kTimedHeads, kTimedHeads, kTimedDim}});
  layers.emplace_back(backend, "GQA", heads::Gqa{{kTimedHeads, 4, kTimedDim}});
  layers.emplace_back(backend, "GQA, K=V", heads::SharedKv{{kTimedHeads, 4, kTimedDim, kTimedRopeDim, true}});
  layers.emplace_back(backend, "MQA", heads::Gqa{{kTimedHeads, 1, kTimedDim}});
  layers.emplace_back(backend, "MLA", heads::Mla{{.heads = kTimedHeads, .q_rank = 0}});

  const auto token = seeded_noise(backend, {1, 1, kTimedWidth}, 0, 1);
  std::vector<HeadSpeedRow> rows;
  for (const std::int64_t count : cached) {
    const auto text = seeded_noise(backend, {1, count, kTimedWidth}, 1, 1);
    const std::size_t first = rows.size();
    for (auto& layer : layers) {
      rows.push_back(layer.start(text, token));
      if (progress) progress("timing heads", std::ssize(rows), std::ssize(cached) * std::ssize(layers));
    }
    for (int round = 0; round < kRounds; ++round) {
      for (std::size_t i = 0; i < layers.size(); ++i) {
        rows[first + i].decode_ms = std::min(rows[first + i].decode_ms, layers[i].milliseconds(token));
      }
    }
  }
  return rows;
}

}  // namespace attn::lab::detail
