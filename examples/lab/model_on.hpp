#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "attn/lab/blend_sweep/contest_on.hpp"
#include "attn/lab/compare.hpp"
#include "attn/lab/contest_on.hpp"
#include "attn/lab/for_each_layer.hpp"
#include "model.hpp"

template <attn::Backend B>
class ModelOn final : public Model {
 public:
  ModelOn(B backend, const std::filesystem::path& folder, const attn::lab::Progress& progress)
      : decoder_(std::move(backend), folder, progress) {}

  const attn::lab::ModelConfig& config() const override { return decoder_.config(); }

  void check_text(const char* command, Ids ids) const override {
    attn::lab::detail::check_scored_text(command, decoder_, ids);
  }

  std::unique_ptr<attn::lab::Reading> reading(attn::lab::CacheKind kind, std::int64_t prompt_tokens,
                                              std::int64_t max_tokens) const override {
    decoder_.check_length(prompt_tokens + max_tokens - 1);
    return std::make_unique<attn::lab::detail::ReadingOn<B>>(
        decoder_, kind == attn::lab::CacheKind::Paged
                      ? decoder_.cache(attn::cache::Paged{})
                      : decoder_.cache(attn::lab::detail::room_for(prompt_tokens, max_tokens)));
  }

  double perplexity(Ids ids, const attn::lab::Progress& progress) const override {
    return attn::lab::perplexity(decoder_, ids, progress);
  }

  std::unique_ptr<attn::lab::Contest> contest(const std::vector<std::string>& names,
                                              const attn::lab::MethodOptions& options) const override {
    return attn::lab::contest(decoder_, attn::lab::builtin_methods<B>(names, options));
  }

  std::unique_ptr<attn::lab::BlendContest> blend_contest(
      const std::vector<std::string>& names) const override {
    return attn::lab::blend_contest(decoder_, attn::lab::builtin_blend_methods<B>(names));
  }

  attn::lab::Comparison compare_pooled(Ids ids, std::int64_t kv_heads,
                                       const attn::lab::Progress& progress) const override {
    return attn::lab::compare(decoder_, decoder_.pooled(kv_heads), ids, {.progress = progress});
  }

  std::vector<double> losses_with(const attn::position::Rope& rope, Ids ids,
                                  const attn::lab::Progress& progress) const override {
    auto changed = decoder_;
    changed.replace_all([&rope](const auto& spec) { return spec.without_position().position(rope); });
    return attn::lab::token_losses(changed, ids, progress);
  }

  void for_each_layer(Ids ids, std::int64_t layers, const attn::lab::LayerVisit<>& visit) const override {
    const auto on_host = [&](const attn::lab::LayerInputs<typename B::Space>& inputs) {
      const auto q = attn::to_host(decoder_.backend(), inputs.q);
      const auto k = attn::to_host(decoder_.backend(), inputs.k);
      const auto v = attn::to_host(decoder_.backend(), inputs.v);
      visit({inputs.layer, inputs.spec, {}, q, k, v});
    };
    attn::lab::for_each_layer(decoder_, ids, on_host, layers);
  }

 private:
  attn::lab::Decoder<B> decoder_;
};
