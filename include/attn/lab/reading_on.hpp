#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "attn/lab/contest.hpp"
#include "attn/lab/decoder.hpp"

namespace attn::lab::detail {

/// A decoder and one cache.
template <Backend B>
class ReadingOn : public Reading {
 public:
  using Cache = typename Decoder<B>::Cache;

  /// `seconds` went into evicting the cache before it came here.
  ReadingOn(Decoder<B> model, Cache cache, double seconds = 0)
      : model_(std::move(model)), cache_(std::move(cache)), seconds_(seconds) {}

  const ModelConfig& config() const override { return model_.config(); }
  std::int64_t seen() const override { return cache_.front().seen(); }

  Tensor<float> read(Ids ids, std::optional<std::int64_t> rows, const Progress& progress) override {
    Tensor<float> logits = model_(ids, cache_, rows, progress);
    model_.backend().synchronise();  // if no logits were wanted, nothing has waited
    return logits;
  }

  CacheBytes bytes() const override {
    CacheBytes all;
    for (const LayerCache<B>& layer : cache_) all += layer.bytes();
    return all;
  }

  std::vector<std::int32_t> kept(std::int64_t layer, std::int64_t kv_head) const override {
    if (layer < 0 || layer >= config().layers || kv_head < 0 || kv_head >= config().kv_heads) {
      fail<ArgumentError>("Reading::kept: layer is ", layer, " and kv_head is ", kv_head, "; expected 0 to ",
                          config().layers - 1, " and 0 to ", config().kv_heads - 1);
    }
    const LayerCache<B>& held = cache_[static_cast<std::size_t>(layer)];
    if (held.size() == 0) return {};
    const auto positions = to_host(model_.backend(), held.positions().slice(1, kv_head, 1));
    return {positions.begin(), positions.begin() + held.count(0, kv_head)};
  }

  double eviction_seconds() const override {
    double all = seconds_;
    for (const LayerCache<B>& layer : cache_) all += layer.eviction_seconds();
    return all;
  }

 private:
  Decoder<B> model_;
  Cache cache_;
  double seconds_;
};

/// A dense cache with room for a prompt and what will follow it. A far limit is often not reached, so the
/// room for that is bounded.
inline cache::Dense room_for(std::int64_t prompt, std::int64_t max_tokens) {
  constexpr std::int64_t kMostAhead = 4096;
  return {prompt + std::min(max_tokens, kMostAhead)};
}

}  // namespace attn::lab::detail
