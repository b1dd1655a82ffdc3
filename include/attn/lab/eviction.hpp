#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "attn/lab/agreement.hpp"
#include "attn/lab/decoder.hpp"
#include "attn/lab/eviction_method.hpp"
#include "attn/lab/inference.hpp"
#include "attn/lab/statistics.hpp"

namespace attn::lab {

struct EvictionSettings {
  std::int64_t context = 512;      ///< tokens in the cache when it is evicted, `bos` included
  std::int64_t continuation = 64;  ///< tokens fed and measured after that
  std::int64_t samples = 8;        ///< passages, spread evenly over the text
  std::vector<double> keep = {0.2, 0.5};
  std::optional<std::int32_t> bos = {};  ///< put before each passage
  std::uint64_t seed = 0;                ///< of the bootstrap

  /// How many tokens of the text one sample takes.
  std::int64_t passage() const { return context + continuation - (bos ? 1 : 0); }
};

struct EvictionRow {
  std::string method;
  double keep = 0;
  Interval kl;      ///< KL(full || evicted) in nats per token, with a paired bootstrap over samples
  double top1 = 0;  ///< how often the likeliest token is the full cache's
  CacheBytes cache;
  CacheBytes full_cache;
};

namespace detail {

/// Readies a cache for decoding: frees spare room and what was recorded for scoring. Returns what it then
/// holds.
template <class B>
CacheBytes settle(const Decoder<B>& model, typename Decoder<B>::Cache& cache, bool within_cache) {
  CacheBytes bytes;
  for (auto& layer : cache) {
    layer.narrow({.within_cache = within_cache});
    layer.shrink_to_fit(model.backend());
    bytes += layer.bytes();
  }
  return bytes;
}

inline std::vector<std::int32_t> sample_passage(std::span<const std::int32_t> text,
                                                const EvictionSettings& settings, std::int64_t sample) {
  const std::int64_t slack = std::ssize(text) - settings.passage();
  const auto first = text.begin() + (sample == 0 ? 0 : slack * sample / (settings.samples - 1));
  std::vector<std::int32_t> ids;
  if (settings.bos) ids.push_back(*settings.bos);
  ids.insert(ids.end(), first, first + settings.passage());
  return ids;
}

template <class B>
void check_sweep(const Decoder<B>& model, std::int64_t text_tokens,
                 const std::vector<EvictionMethod<B>>& methods, const EvictionSettings& settings) {
  for (const auto& [name, value] : {std::pair{"context", settings.context},
                                    {"continuation", settings.continuation},
                                    {"samples", settings.samples}}) {
    if (value < 1 || value > attn::detail::kPositionLimit) {
      fail<ArgumentError>("evict: ", name, " is ", value, "; expected 1 to ", attn::detail::kPositionLimit);
    }
  }
  model.check_length(settings.context + settings.continuation);
  // Identical passages would narrow the interval and add no evidence.
  const std::int64_t needed = settings.passage() + settings.samples - 1;
  if (text_tokens < needed) {
    fail<ArgumentError>("evict: the text has ", text_tokens, " tokens; expected at least ", needed, " for ",
                        settings.samples, " samples with a context of ", settings.context,
                        " and a continuation of ", settings.continuation);
  }
  for (const EvictionMethod<B>& method : methods) {
    for (const double keep : settings.keep) method.check(settings.context, keep);
  }
}

}  // namespace detail

/// What each method and budget costs a model. Each sample is prefilled once and evicted once per row; then
/// the same continuation goes through the full and the evicted cache, and only its tokens are compared.
template <class B>
std::vector<EvictionRow> compare_eviction(const Decoder<B>& model, std::span<const std::int32_t> text,
                                          const std::vector<EvictionMethod<B>>& methods,
                                          const EvictionSettings& settings, const Progress& progress = {}) {
  detail::check_sweep(model, std::ssize(text), methods, settings);
  Needs needs;
  std::vector<EvictionRow> rows;
  for (const EvictionMethod<B>& method : methods) {
    needs = needs | method.needs();
    for (const double keep : settings.keep) rows.push_back({method.name(), keep, {}, 0, {}, {}});
  }

  std::vector<std::vector<double>> divergences(rows.size());
  const std::int64_t steps = settings.samples * std::ssize(rows);
  for (std::int64_t sample = 0; sample < settings.samples; ++sample) {
    const std::vector<std::int32_t> ids = detail::sample_passage(text, settings, sample);
    const auto continuation = std::span(ids).last(static_cast<std::size_t>(settings.continuation));
    auto prefilled = model.cache(needs);
    prefill(model, std::span(ids).first(static_cast<std::size_t>(settings.context)), prefilled);

    auto cache = prefilled;
    const CacheBytes full_bytes = detail::settle(model, cache, false);
    const Tensor<float> full = model(continuation, cache);
    for (std::size_t row = 0; row < rows.size(); ++row) {
      const EvictionMethod<B>& method = methods[row / settings.keep.size()];
      cache = prefilled;
      for (auto& layer : cache) layer.narrow(method.needs());
      method.evict(model, cache, select::Share{rows[row].keep}.tokens(settings.context),
                   static_cast<std::uint64_t>(sample));
      rows[row].cache = detail::settle(model, cache, method.needs().within_cache);
      rows[row].full_cache = full_bytes;
      const auto agreement = detail::mean_agreement(
          detail::compare_logits(full, model(continuation, cache), detail::host_threads(model.backend())));
      divergences[row].push_back(agreement.kl);
      rows[row].top1 += agreement.top1;
      if (progress)
        progress("evicting", sample * std::ssize(rows) + static_cast<std::int64_t>(row) + 1, steps);
    }
  }
  for (std::size_t row = 0; row < rows.size(); ++row) {
    rows[row].kl = bootstrap_mean(divergences[row], settings.seed);
    rows[row].top1 /= static_cast<double>(settings.samples);
  }
  return rows;
}

}  // namespace attn::lab
