#pragma once

#include <chrono>
#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

#include "attn/lab/builtin_methods.hpp"
#include "attn/lab/contest.hpp"

namespace attn::lab {

namespace detail {

template <Backend B>
class ReadingOn final : public Reading {
 public:
  using Cache = typename Decoder<B>::Cache;

  ReadingOn(Decoder<B> model, Cache cache, double seconds = 0)
      : model_(std::move(model)), cache_(std::move(cache)), seconds_(seconds) {}

  const ModelConfig& config() const override { return model_.config(); }
  Tensor<float> read(Ids ids, std::optional<std::int64_t> rows, const Progress& progress) override {
    return model_(ids, cache_, rows, progress);
  }
  std::int64_t seen() const override { return cache_.front().seen(); }
  CacheBytes bytes() const override {
    CacheBytes all;
    for (const auto& layer : cache_) all += layer.bytes();
    return all;
  }
  std::vector<std::int32_t> kept(std::int64_t layer, std::int64_t kv_head) const override {
    const auto all = to_host(model_.backend(),
                             cache_.at(static_cast<std::size_t>(layer)).positions().slice(1, kv_head, 1));
    return {all.begin(), all.end()};
  }
  double eviction_seconds() const override { return seconds_; }

 private:
  Decoder<B> model_;
  Cache cache_;
  double seconds_;
};

template <Backend B>
class PrefilledOn final : public Prefilled {
 public:
  using Cache = typename Decoder<B>::Cache;

  PrefilledOn(Decoder<B> model, std::vector<EvictionMethod<B>> methods, Cache cache, Ids ids,
              const Progress& progress)
      : model_(std::move(model)),
        methods_(std::move(methods)),
        cache_(std::move(cache)),
        logits_(model_(ids, cache_, 1, progress)) {}

  const Tensor<float>& logits() const override { return logits_; }
  std::unique_ptr<Prefilled> extended(Ids ids) const override {
    return std::make_unique<PrefilledOn>(model_, methods_, cache_, ids, Progress{});
  }
  std::unique_ptr<Reading> full() const override { return settled(cache_, false, 0); }
  std::unique_ptr<Reading> evicted(std::size_t method, double keep, std::uint64_t seed) const override {
    Cache cache = cache_;
    const auto start = std::chrono::steady_clock::now();
    methods_.at(method).evict(model_, cache, select::Share{keep}.tokens(cache.front().size()), seed);
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    return settled(std::move(cache), methods_[method].needs().within_cache, taken.count());
  }
  std::optional<AttentionLoss> attention_loss(std::size_t /*method*/, double /*keep*/,
                                              std::uint64_t /*seed*/) const override {
    return std::nullopt;
  }

 private:
  std::unique_ptr<Reading> settled(Cache cache, bool within_cache, double seconds) const {
    for (auto& layer : cache) {
      layer.narrow({.within_cache = within_cache});
      layer.shrink_to_fit(model_.backend());
    }
    return std::make_unique<ReadingOn<B>>(model_, std::move(cache), seconds);
  }

  Decoder<B> model_;
  std::vector<EvictionMethod<B>> methods_;
  Cache cache_;
  Tensor<float> logits_;
};

template <Backend B>
class ContestOn final : public Contest {
 public:
  ContestOn(Decoder<B> model, std::vector<EvictionMethod<B>> methods)
      : model_(std::move(model)), methods_(std::move(methods)) {
    for (const EvictionMethod<B>& method : methods_) infos_.push_back(method.info());
  }

  const ModelConfig& config() const override { return model_.config(); }
  const std::vector<MethodInfo>& methods() const override { return infos_; }
  void check_length(std::int64_t tokens) const override { model_.check_length(tokens); }
  void check_ids(Ids ids) const override { model_.check_ids(ids); }
  void check(std::size_t method, std::int64_t tokens, double keep) const override {
    methods_.at(method).check(tokens, keep);
  }
  std::unique_ptr<Prefilled> prefill(Ids ids, const Progress& progress) const override {
    Needs needs;
    for (const EvictionMethod<B>& method : methods_) needs = needs | method.needs();
    return std::make_unique<PrefilledOn<B>>(model_, methods_, model_.cache(needs), ids, progress);
  }
  std::unique_ptr<Reading> streamed(std::size_t /*method*/, const StreamOptions& /*options*/) const override {
    fail<ArgumentError>("Contest::streamed: the decoder has no schedule yet");
  }

 private:
  Decoder<B> model_;
  std::vector<EvictionMethod<B>> methods_;
  std::vector<MethodInfo> infos_;
};

}  // namespace detail

/// A model with these methods, for the experiments. It shares the model's weights.
template <Backend B>
std::unique_ptr<Contest> contest(const Decoder<B>& model,
                                 std::vector<EvictionMethod<std::type_identity_t<B>>> methods) {
  return std::make_unique<detail::ContestOn<B>>(model, std::move(methods));
}

}  // namespace attn::lab
