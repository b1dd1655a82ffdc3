#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <limits>
#include <optional>
#include <span>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "attn/cpu/cpu.hpp"
#include "attn/lab/config.hpp"
#include "attn/lab/decoder_steps.hpp"
#include "attn/lab/decoder_weights.hpp"
#include "attn/library.hpp"

// Eigen loses its SIMD under nvcc, and the linker may then pick that form for the whole program.
#if !defined(__CUDACC__)
#include "attn/attn.hpp"
#endif

namespace attn::lab {

/// Reports long work: what is being done, and how many of its steps have ended.
using Progress = std::function<void(std::string_view task, std::int64_t done, std::int64_t total)>;

namespace detail {

/// RoPE or nothing, chosen at run time, so that one compiled layer serves every family.
class ModelRotation {
 public:
  explicit ModelRotation(const std::optional<RopeConfig>& config) {
    if (!config) return;
    const position::RopeOptions options{.dim = config->dim, .base = config->base};
    if (const auto& scaling = config->llama3) {
      rope_.emplace(options, position::Llama3{scaling->factor, scaling->low_freq_factor,
                                              scaling->high_freq_factor, scaling->trained_length});
    } else {
      rope_.emplace(options);
    }
  }

  Pairing pairing() const { return rope_ ? rope_->pairing() : Pairing{}; }
  double angle(std::int32_t pair, std::int32_t position) const { return rope_->angle(pair, position); }

  template <class B>
  attn::detail::RopeView bind(const B& backend, const Problem& problem) const {
    return rope_ ? rope_->bind(backend, problem) : attn::detail::RopeView{};
  }

 private:
  std::optional<position::Rope> rope_;
};

/// A causal mask is the widest window.
inline auto layer_spec(const ModelConfig& config, std::size_t layer) {
  return spec()
      .position(ModelRotation(config.rope))
      .mask(mask::Window{config.windows[layer].value_or(std::numeric_limits<std::int32_t>::max())})
      .scale(config.scales[layer]);
}

}  // namespace detail

/// A pretrained Llama-family or GPT-2 model in fp32, built from the library's own attention layer.
template <Backend B = Cpu>
class Decoder {
 public:
  using Space = typename B::Space;

  /// One cache per layer, for one sequence. Copies are deep.
  using Cache = std::vector<DenseCache<float, Space>>;

  /// Throws `FileError` if the folder's model is damaged or unsupported.
  Decoder(B backend, const std::filesystem::path& model_dir, const Progress& progress = {})
      : backend_(std::move(backend)), model_dir_(model_dir), config_(read_config(model_dir)) {
    detail::WeightReader<B> reader(backend_, config_, model_dir);
    std::tie(embeddings_, head_) = reader.token_tables();
    if (config_.family == Family::Gpt2) positions_.emplace(reader.position_table());
    const heads::Gqa heads{{.heads = config_.heads, .kv_heads = config_.kv_heads, .dim = config_.head_dim}};
    for (std::int64_t layer = 0; layer < config_.layers; ++layer) {
      blocks_.push_back(
          {reader.attention_norm(layer),
           {backend_, heads, detail::layer_spec(config_, blocks_.size()), reader.attention(layer)},
           reader.mlp_norm(layer),
           reader.mlp(layer)});
      if (progress) progress("loading layers", layer + 1, config_.layers);
    }
    final_norm_ = reader.final_norm();
    reader.check_all_read();
  }

  const B& backend() const { return backend_; }
  const ModelConfig& config() const { return config_; }

  /// An empty cache that records what these scorers need.
  Cache cache(const Needs& needs = {}) const {
    return Cache(blocks_.size(), DenseCache<float, Space>(needs));
  }

  /// Throws if the model has no positions for a text this long. RoPE never runs out, though quality may.
  void check_length(std::int64_t tokens) const {
    if (positions_ && tokens > config_.max_positions) {
      detail::fail<ArgumentError>("the text would be ", tokens, " tokens long; expected at most the ",
                                  config_.max_positions, " positions that this model has learned");
    }
  }

  /// Throws if an id is outside the vocabulary.
  void check_ids(std::span<const std::int32_t> ids) const {
    for (const std::int32_t id : ids) {
      if (id < 0 || id >= config_.vocab_size) {
        detail::fail<ArgumentError>("Decoder: ids holds ", id, "; expected 0 to ", config_.vocab_size - 1,
                                    ". Is the tokenizer this model's?");
      }
    }
  }

  /// Every layer's `DenseCache::transaction`.
  auto transaction(Cache& cache) const {
    if (cache.size() != blocks_.size()) {
      detail::fail<ShapeError>("Decoder: the cache has ", cache.size(), " layers; expected ", blocks_.size());
    }
    std::vector<decltype(cache.front().transaction())> changes;
    changes.reserve(cache.size());
    for (auto& layer : cache) changes.push_back(layer.transaction());
    return changes;
  }

  /// Appends `ids` to the cache. Returns, on the host, the next-token logits after each of the last `rows` of
  /// them, or after all: [rows, vocabulary]. If it throws, the cache is as it was.
  Tensor<float> operator()(std::span<const std::int32_t> ids, Cache& cache,
                           std::optional<std::int64_t> rows = {}) const {
    const auto tokens = static_cast<std::int64_t>(ids.size());
    const std::int64_t wanted = rows.value_or(tokens);
    if (wanted < 0 || wanted > tokens) {
      detail::fail<ArgumentError>("Decoder: rows is ", wanted, "; expected 0 to the ", tokens,
                                  " tokens given");
    }
    auto changes = transaction(cache);
    Tensor<float, Space> x = embed(ids, cache.front().seen());
    for (std::size_t layer = 0; layer < blocks_.size(); ++layer) {
      const Block& block = blocks_[layer];
      detail::add_into(backend_, x, block.attention(normalised(x, block.attention_norm), cache[layer]));
      detail::add_into(
          backend_, x,
          detail::feed_forward(backend_, normalised(x, block.mlp_norm), block.mlp, config_.activation));
    }
    Tensor<float> logits =
        read_out(x.view().reshaped({tokens, config_.hidden_size}).slice(0, tokens - wanted, wanted));
    for (auto& change : changes) change.commit();
    return logits;
  }

  /// Evicts every layer, or on an error none.
  template <class Scorer, select::Budget Limit>
  void evict(Cache& cache, const Scorer& scorer, const Limit& budget) const {
    auto changes = transaction(cache);
    for (std::size_t layer = 0; layer < blocks_.size(); ++layer) {
      select::evict(backend_, blocks_[layer].attention.spec(), cache[layer], scorer, budget,
                    static_cast<std::int32_t>(layer));
    }
    for (auto& change : changes) change.commit();
  }

 private:
  struct Block {
    detail::Norm<Space> attention_norm;
    Attention<B, heads::Gqa, decltype(detail::layer_spec({}, 0)), float> attention;
    detail::Norm<Space> mlp_norm;
    detail::Mlp<Space> mlp;
  };

  Tensor<float, Space> normalised(Tensor<float, Space> x, const detail::Norm<Space>& norm) const {
    return detail::normalised(backend_, std::move(x), norm, config_.norm_epsilon);
  }

  Tensor<float, Space> embed(std::span<const std::int32_t> ids, std::int64_t first_position) const {
    const auto tokens = static_cast<std::int64_t>(ids.size());
    check_length(first_position + tokens);
    check_ids(ids);
    auto x = detail::look_up(backend_, embeddings_, {ids.data(), {tokens}});
    if (positions_) return add_positions(backend_, *positions_, x, first_position);
    return x;
  }

  Tensor<float> read_out(View<const float, Space> hidden) const {
    const Tensor<float, Space> normal = normalised(cast<float>(backend_, hidden), final_norm_);
    Tensor<float> logits = attn::detail::move_to_host(
        backend_,
        attn::detail::project(backend_, normal.view(), (head_.given() ? head_ : embeddings_).view()));
    if (!std::all_of(logits.begin(), logits.end(), [](float logit) { return std::isfinite(logit); })) {
      detail::fail_file(model_dir_, "gives logits that are NaN or infinite; its weights may be damaged");
    }
    return logits;
  }

  B backend_;
  std::filesystem::path model_dir_;
  ModelConfig config_;
  Tensor<float, Space> embeddings_;
  Tensor<float, Space> head_;  ///< absent if tied to `embeddings_`
  std::optional<position::Learned<float, Space>> positions_;
  std::vector<Block> blocks_;
  detail::Norm<Space> final_norm_;
};

}  // namespace attn::lab
