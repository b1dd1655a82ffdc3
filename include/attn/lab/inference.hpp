#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "attn/lab/decoder.hpp"
#include "attn/lab/statistics.hpp"

namespace attn::lab {

namespace detail {

/// Tokens per pass through the model. It bounds the activations and logits held at once.
inline constexpr std::size_t kChunkTokens = 512;

inline std::span<const float> logit_row(const Tensor<float>& logits, std::int64_t row) {
  return {logits.view().at(row), static_cast<std::size_t>(logits.extent(1))};
}

inline std::int32_t likeliest(std::span<const float> logits) {
  return static_cast<std::int32_t>(std::max_element(logits.begin(), logits.end()) - logits.begin());
}

/// Calls `visit(chunk, offset)` for consecutive chunks of `ids`.
template <class Visit>
void for_each_chunk(std::span<const std::int32_t> ids, const Progress& progress, const Visit& visit) {
  for (std::size_t first = 0; first < ids.size(); first += kChunkTokens) {
    const auto chunk = ids.subspan(first, std::min(kChunkTokens, ids.size() - first));
    visit(chunk, first);
    if (progress)
      progress("reading tokens", static_cast<std::int64_t>(first + chunk.size()), std::ssize(ids));
  }
}

}  // namespace detail

/// Reads a prompt of any length into the cache, and returns the logits after its last token: [1, vocabulary].
template <class B>
Tensor<float> prefill(const Decoder<B>& model, std::span<const std::int32_t> ids,
                      typename Decoder<B>::Cache& cache, const Progress& progress = {}) {
  if (ids.empty()) detail::fail<ArgumentError>("prefill: the prompt has no tokens; expected 1 or more");
  auto changes = model.transaction(cache);
  model.check_length(cache.front().seen() + std::ssize(ids));
  Tensor<float> logits;
  detail::for_each_chunk(ids, progress, [&](std::span<const std::int32_t> chunk, std::size_t first) {
    logits = model(chunk, cache, first + chunk.size() == ids.size() ? 1 : 0);
  });
  for (auto& change : changes) change.commit();
  return logits;
}

/// exp of the mean negative log-likelihood of every token but the first, each given all before it.
template <class B>
double perplexity(const Decoder<B>& model, std::span<const std::int32_t> ids, const Progress& progress = {}) {
  if (ids.size() < 2)
    detail::fail<ArgumentError>("perplexity: the text has ", ids.size(), " tokens; expected 2 or more");
  model.check_length(std::ssize(ids));
  model.check_ids(ids);
  auto cache = model.cache();
  double loss = 0;
  detail::for_each_chunk(ids, progress, [&](std::span<const std::int32_t> chunk, std::size_t first) {
    const Tensor<float> logits = model(chunk, cache);
    for (std::size_t row = 0; row < chunk.size() && first + row + 1 < ids.size(); ++row) {
      const auto predicted = detail::logit_row(logits, static_cast<std::int64_t>(row));
      loss += log_sum_exp(predicted) - predicted[static_cast<std::size_t>(ids[first + row + 1])];
    }
  });
  return std::exp(loss / static_cast<double>(ids.size() - 1));
}

struct GenerateOptions {
  std::int64_t max_tokens = 64;
  bool stop_on_eos = true;
  std::function<void(std::int32_t id)> on_token = {};  ///< called as each token is chosen
  Progress progress = {};
};

/// Greedy decoding. Any of the model's EOS tokens ends it, and is not returned.
template <class B>
std::vector<std::int32_t> generate(const Decoder<B>& model, std::span<const std::int32_t> prompt,
                                   const GenerateOptions& options = {}) {
  if (options.max_tokens < 0 || options.max_tokens > attn::detail::kPositionLimit) {
    detail::fail<ArgumentError>("generate: max_tokens is ", options.max_tokens, "; expected 0 to ",
                                attn::detail::kPositionLimit);
  }
  model.check_length(std::ssize(prompt) + options.max_tokens - 1);
  const std::vector<std::int32_t>& stops = model.config().eos_tokens;
  auto cache = model.cache();
  Tensor<float> logits = prefill(model, prompt, cache, options.progress);
  std::vector<std::int32_t> ids;
  while (std::ssize(ids) < options.max_tokens) {
    if (!ids.empty()) logits = model({&ids.back(), 1}, cache);
    const std::int32_t id = detail::likeliest(detail::logit_row(logits, 0));
    if (options.stop_on_eos && std::find(stops.begin(), stops.end(), id) != stops.end()) break;
    ids.push_back(id);
    if (options.on_token) options.on_token(id);
  }
  return ids;
}

}  // namespace attn::lab
