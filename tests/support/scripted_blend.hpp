#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "attn/lab/blend_sweep/contest.hpp"

/// A model of 3 layers whose every number comes from the test's functions, and which records what it is
/// asked.
class ScriptedBlend final : public attn::lab::BlendContest {
 public:
  using Tokens = std::vector<std::int32_t>;
  using Floats = attn::Tensor<float>;

  /// One way through one prompt.
  struct Pass {
    Tokens ids;
    std::optional<attn::lab::BlendPrompt> prompt = {};  ///< a full prefill has none
    attn::lab::detail::BlendChoice choice = {};
    std::int64_t queries = 0;

    bool is_exact() const { return !prompt || prompt->chunks.size() == 1 || choice.recompute.share == 1; }
  };

  /// The next token's probabilities, once `later` has followed the prompt.
  std::function<std::vector<float>(const Pass&, const Tokens& later)> probabilities;

  /// How far a token's one channel lies from full prefill's in each of two KV heads.
  std::function<float(bool of_keys, std::int64_t layer, std::int64_t position)> shift = [](auto...) {
    return 0.0F;
  };

  std::function<Tokens(const Pass&)> recomputed = [](const Pass&) { return Tokens(); };
  std::chrono::milliseconds slow_step{0};  ///< what a full prefill takes, and storing chunks, and each copy
  mutable std::int64_t losses = 0;         ///< how many blends will still find a chunk missing
  bool has_own_policies = false;

  mutable std::vector<Pass> passes;
  mutable std::vector<attn::lab::BlendPrompt> prepared;
  mutable std::vector<attn::lab::ChunkStoreOptions> shelves;

  ScriptedBlend(std::int64_t vocabulary, std::vector<attn::lab::BlendMethodInfo> methods)
      : methods_(std::move(methods)) {
    config_.vocab_size = vocabulary;
    config_.layers = 3;
    config_.max_positions = 400;
  }

  const attn::lab::ModelConfig& config() const override { return config_; }
  const std::vector<attn::lab::BlendMethodInfo>& methods() const override { return methods_; }
  bool shows_attention() const override { return !has_own_policies; }

  void check_length(std::int64_t tokens) const override {
    if (tokens > config_.max_positions) throw attn::ArgumentError("too long");
  }

  void check_ids(attn::lab::Ids ids) const override {
    for (const std::int32_t id : ids) {
      if (id >= config_.vocab_size) throw attn::ArgumentError("no such id");
    }
  }

  std::unique_ptr<attn::lab::detail::ReadPrompt> prefill(attn::lab::Ids ids,
                                                         std::int64_t queries) const override {
    std::this_thread::sleep_for(slow_step);
    return std::make_unique<Read>(*this,
                                  passes.emplace_back(Pass{{ids.begin(), ids.end()}, {}, {}, queries}));
  }

  std::unique_ptr<attn::lab::detail::ChunkShelf> shelf(
      const attn::lab::ChunkStoreOptions& options) const override {
    shelves.push_back(options);
    return std::make_unique<Shelf>(*this);
  }

 private:
  class Read final : public attn::lab::detail::ReadPrompt, public attn::lab::Reading {
   public:
    Read(const ScriptedBlend& model, Pass pass) : model_(model), pass_(std::move(pass)) {
      write_logits(logits_.data());
    }

    const Floats& logits() const override { return logits_; }
    Floats keys(std::int64_t layer) const override { return side(true, layer); }
    Floats values(std::int64_t layer) const override { return side(false, layer); }

    std::unique_ptr<Reading> reading() const override {
      std::this_thread::sleep_for(model_.slow_step);
      return std::make_unique<Read>(*this);
    }

    /// Each query moves a weight of layer / 10 from its first key to its second, unless the pass is exact.
    Floats attention(std::int64_t layer) const override {
      Floats weights({1, 1, pass_.queries, std::ssize(pass_.ids)});
      for (std::int64_t query = 0; query < pass_.queries; ++query) {
        weights(0, 0, query, 1) = pass_.is_exact() ? 0 : static_cast<float>(layer) / 10;
        weights(0, 0, query, 0) = 1 - weights(0, 0, query, 1);
      }
      return weights;
    }

    Floats read(attn::lab::Ids ids, std::optional<std::int64_t> /*rows*/,
                const attn::lab::Progress& /*progress*/) override {
      Floats all({std::ssize(ids), config().vocab_size});
      for (std::size_t row = 0; row < ids.size(); ++row) {
        later_.push_back(ids[row]);
        write_logits(&all(row, 0));
      }
      return all;
    }

    const attn::lab::ModelConfig& config() const override { return model_.config(); }
    std::int64_t seen() const override { return std::ssize(pass_.ids) + std::ssize(later_); }
    attn::CacheBytes bytes() const override { return {}; }
    Tokens kept(std::int64_t /*layer*/, std::int64_t /*kv_head*/) const override { return {}; }
    double eviction_seconds() const override { return 0; }

   private:
    void write_logits(float* row) const {
      for (const float probability : model_.probabilities(pass_, later_)) *row++ = std::log(probability);
    }

    Floats side(bool of_keys, std::int64_t layer) const {
      Floats rows({1, 2, std::ssize(pass_.ids), 1});
      for (std::int64_t at = 0; at < rows.extent(2); ++at)
        rows(0, 0, at, 0) = rows(0, 1, at, 0) = 7 + (pass_.is_exact() ? 0 : model_.shift(of_keys, layer, at));
      return rows;
    }

    const ScriptedBlend& model_;
    Pass pass_;
    Tokens later_;
    Floats logits_ = Floats({1, model_.config().vocab_size});
  };

  class Shelf final : public attn::lab::detail::ChunkShelf {
   public:
    explicit Shelf(const ScriptedBlend& model) : model_(model) {}

    void prepare(const attn::lab::BlendPrompt& prompt) override {
      std::this_thread::sleep_for(model_.slow_step);
      model_.prepared.push_back(prompt);
    }

    attn::lab::detail::BlendedPrompt blend(const attn::lab::BlendPrompt& prompt,
                                           const attn::lab::detail::BlendChoice& choice,
                                           std::int64_t queries) override {
      const Pass& pass = model_.passes.emplace_back(Pass{prompt.ids(), prompt, choice, queries});
      return {std::make_unique<Read>(model_, pass), model_.recomputed(pass), model_.losses-- > 0 ? 1 : 0};
    }

   private:
    const ScriptedBlend& model_;
  };

  attn::lab::ModelConfig config_;
  std::vector<attn::lab::BlendMethodInfo> methods_;
};
