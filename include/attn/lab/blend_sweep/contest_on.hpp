#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "attn/lab/blend.hpp"
#include "attn/lab/blend_sweep/contest.hpp"
#include "attn/lab/blend_sweep/method_names.hpp"
#include "attn/lab/reading_on.hpp"
#include "attn/select/detail/any_scorer.hpp"

namespace attn::lab {

/// A named scorer with its type erased, so that a list of them can be chosen at run time. One with a member
/// `seed` gets a fresh draw for each sample.
template <Backend B = Cpu>
class BlendMethod {
 public:
  template <class Scorer>
  BlendMethod(std::string name, Scorer scorer)
      : info_{std::move(name)}, scorer_([own = std::move(scorer)]([[maybe_unused]] std::uint64_t seed) {
          Scorer drawn = own;
          if constexpr (attn::detail::IsSeeded<Scorer>)
            drawn.seed = static_cast<decltype(drawn.seed)>(attn::detail::hash(drawn.seed, seed));
          return select::AnyBlendScorer<B>(std::move(drawn));
        }) {}

  /// This method as one from which the others get paired differences.
  BlendMethod as_control() const { return with(&BlendMethodInfo::is_control); }

  /// This method with gradual filtering, from 4/3 of the share.
  BlendMethod gradual() const { return with(&BlendMethodInfo::is_gradual); }

  const BlendMethodInfo& info() const { return info_; }
  select::AnyBlendScorer<B> scorer(std::uint64_t seed) const { return scorer_(seed); }

 private:
  BlendMethod with(bool BlendMethodInfo::*flag) const {
    BlendMethod changed = *this;
    changed.info_.*flag = true;
    return changed;
  }

  BlendMethodInfo info_;
  std::function<select::AnyBlendScorer<B>(std::uint64_t seed)> scorer_;
};

namespace detail {

template <Backend B>
class ReadPromptOn final : public ReadPrompt {
  using Cache = typename Decoder<B>::Cache;

 public:
  ReadPromptOn(Decoder<B> model, Cache cache, Tensor<float> logits)
      : model_(std::move(model)), cache_(std::move(cache)), logits_(std::move(logits)) {}

  const Tensor<float>& logits() const override { return logits_; }
  std::unique_ptr<Reading> reading() const override { return std::make_unique<ReadingOn<B>>(model_, cache_); }

  Tensor<float> keys(std::int64_t layer) const override {
    return attn::detail::move_to_host(backend(), held(layer).copy_keys(backend()));
  }

  Tensor<float> values(std::int64_t layer) const override {
    return attn::detail::move_to_host(backend(), held(layer).copy_values(backend()));
  }

  Tensor<float> attention(std::int64_t layer) const override {
    return attn::detail::move_to_host(
        backend(), weights(backend(), model_.spec(layer), held(layer).queries(), held(layer)));
  }

 private:
  const B& backend() const { return model_.backend(); }
  const AnyCache<B>& held(std::int64_t layer) const {
    return cache_.at(static_cast<std::size_t>(layer)).storage();
  }

  Decoder<B> model_;
  Cache cache_;
  Tensor<float> logits_;
};

template <Backend B>
class ChunkShelfOn final : public ChunkShelf {
 public:
  ChunkShelfOn(const Decoder<B>& model, std::vector<BlendMethod<B>> methods, const ChunkStoreOptions& options,
               const std::string& variant)
      : methods_(std::move(methods)), store_(options), blender_(model, store_, variant) {}

  void prepare(const BlendPrompt& prompt) override { blender_.prepare(prompt); }

  BlendedPrompt blend(const BlendPrompt& prompt, const BlendChoice& choice, std::int64_t queries) override {
    const Decoder<B>& model = blender_.model();
    auto cache = model.cache(cache::Dense{std::ssize(prompt.ids())}, Needs{.queries = queries});
    const auto scorer = choice.method ? methods_.at(*choice.method).scorer(choice.seed) : select::Hkvd{};
    Blended blended = blender_(prompt, cache, scorer, choice.recompute);
    return {std::make_unique<ReadPromptOn<B>>(model, std::move(cache), std::move(blended.logits)),
            std::move(blended.recomputed), blended.chunks.computed};
  }

 private:
  std::vector<BlendMethod<B>> methods_;
  ChunkStore<> store_;
  Blender<B> blender_;
};

template <Backend B>
class BlendContestOn final : public BlendContest {
 public:
  BlendContestOn(Decoder<B> model, std::vector<BlendMethod<B>> methods, std::string variant)
      : model_(std::move(model)), methods_(std::move(methods)), variant_(std::move(variant)) {
    for (const BlendMethod<B>& method : methods_) infos_.push_back(method.info());
  }

  const ModelConfig& config() const override { return model_.config(); }
  const std::vector<BlendMethodInfo>& methods() const override { return infos_; }
  void check_length(std::int64_t tokens) const override { model_.check_length(tokens); }
  void check_ids(Ids ids) const override { model_.check_ids(ids); }
  bool shows_attention() const override { return !model_.is_changed(); }

  std::unique_ptr<ReadPrompt> prefill(Ids ids, std::int64_t queries) const override {
    auto cache = model_.cache(cache::Dense{std::ssize(ids)}, Needs{.queries = queries});
    Tensor<float> logits = model_(ids, cache, 1);
    return std::make_unique<ReadPromptOn<B>>(model_, std::move(cache), std::move(logits));
  }

  std::unique_ptr<ChunkShelf> shelf(const ChunkStoreOptions& options) const override {
    return std::make_unique<ChunkShelfOn<B>>(model_, methods_, options, variant_);
  }

 private:
  Decoder<B> model_;
  std::vector<BlendMethod<B>> methods_;
  std::string variant_;
  std::vector<BlendMethodInfo> infos_;
};

template <Backend B>
BlendMethod<B> blend_method_named(const std::string& name) {
  if (name == "hkvd") return {name, select::Hkvd{}};
  if (name == "hkvd-k") return {name, select::Hkvd{select::Deviation::Keys}};
  if (name == "hkvd-kv") return {name, select::Hkvd{select::Deviation::Both}};
  if (name == "hkvd-gradual") return BlendMethod<B>(name, select::Hkvd{}).gradual();
  if (name == "random") return BlendMethod<B>(name, select::Random{}).as_control();
  if (name == "first") return {name, select::FirstTokens{}};
  std::string all;
  for (const std::string_view known : kBlendMethodNames) all.append(all.empty() ? "" : ", ").append(known);
  fail<ArgumentError>("builtin_blend_methods: got \"", printable(name), "\"; expected one of ", all);
}

}  // namespace detail

/// The methods that `kBlendMethodNames` calls so. "random" is a control.
template <Backend B = Cpu>
std::vector<BlendMethod<B>> builtin_blend_methods(const std::vector<std::string>& names) {
  std::vector<BlendMethod<B>> methods;
  methods.reserve(names.size());
  for (const std::string& name : names) methods.push_back(detail::blend_method_named<B>(name));
  return methods;
}

/// A model with these methods, for the experiments on blending. It shares the model's weights. One with
/// replaced policies needs a `variant`, as for a `Blender`.
template <Backend B>
std::unique_ptr<BlendContest> blend_contest(const Decoder<B>& model,
                                            std::vector<BlendMethod<std::type_identity_t<B>>> methods,
                                            std::string variant = {}) {
  return std::make_unique<detail::BlendContestOn<B>>(model, std::move(methods), std::move(variant));
}

}  // namespace attn::lab
