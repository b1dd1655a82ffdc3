#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "model.hpp"

template <attn::Backend B>
class ModelOn final : public Model {
 public:
  ModelOn(B backend, const std::filesystem::path& folder, const attn::lab::Progress& progress)
      : decoder_(std::move(backend), folder, progress) {}

  const attn::lab::ModelConfig& config() const override { return decoder_.config(); }

  std::vector<std::int32_t> generate(Ids prompt, const attn::lab::GenerateOptions& options) const override {
    return attn::lab::generate(decoder_, prompt, options);
  }

  double perplexity(Ids ids, const attn::lab::Progress& progress) const override {
    return attn::lab::perplexity(decoder_, ids, progress);
  }

  std::vector<attn::lab::EvictionRow> compare_eviction(Ids text, const EvictFlags& flags,
                                                       const attn::lab::EvictionSettings& settings,
                                                       const attn::lab::Progress& progress) const override {
    std::vector<attn::lab::EvictionMethod<B>> methods;
    for (const std::string& name : flags.methods) methods.push_back(method_named(name, flags));
    return attn::lab::compare_eviction(decoder_, text, methods, settings, progress);
  }

 private:
  static attn::lab::EvictionMethod<B> method_named(const std::string& name, const EvictFlags& flags) {
    if (name == "h2o") return {name, attn::select::H2O{}};
    if (name == "snapkv") return {name, attn::select::SnapKv{.window = flags.window}};
    if (name == "l2") return {name, attn::select::L2Norm{}};
    if (name == "streaming") return {name, attn::select::StreamingLlm{.sinks = flags.sinks}};
    if (name == "random") return {name, attn::select::Random{.seed = flags.seed}};
    attn::detail::fail<attn::ArgumentError>("evict: there is no method called ", name);
  }

  attn::lab::Decoder<B> decoder_;
};
