#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "attn/core/error.hpp"
#include "attn/core/random.hpp"
#include "attn/core/tensor.hpp"
#include "attn/mask/detail/checks.hpp"
#include "attn/ops/checks.hpp"
#include "attn/ops/options.hpp"
#include "attn/testing/options.hpp"

// The calls that `check` makes, and their inputs.

namespace attn::detail::checking {

/// `options` with its defaults filled in.
inline testing::Options resolved(testing::Options options, std::int64_t rotary_dim) {
  if (options.kv_heads == 0) options.kv_heads = options.heads % 2 == 0 ? options.heads / 2 : options.heads;
  if (options.dim == 0) options.dim = std::max<std::int64_t>(32, rotary_dim);
  const std::pair<const char*, std::int64_t> sizes[] = {{"batch", options.batch},
                                                        {"heads", options.heads},
                                                        {"kv_heads", options.kv_heads},
                                                        {"dim", options.dim},
                                                        {"tokens", options.tokens}};
  for (const auto& [name, size] : sizes) {
    if (size < 1 || size >= kPositionLimit)
      fail<ArgumentError>("check: ", name, " is ", size, "; expected 1 to ", kPositionLimit - 1);
  }
  check_head_counts("check", options.heads, options.kv_heads);
  if (options.queries < 0 || options.queries > options.tokens) {
    fail<ArgumentError>("check: queries is ", options.queries, "; expected 0 to the ", options.tokens,
                        " tokens");
  }
  return options;
}

/// One call: the last `queries` of the first `keys` tokens attend to those.
struct Trial {
  std::int64_t queries = 0;
  std::int64_t keys = 0;
  Tensor<std::int32_t> q_positions = {};
  Tensor<std::int32_t> k_positions = {};
  Tensor<std::int32_t> key_counts = {};
  std::optional<std::int64_t> length = {};  ///< stated with tables, which the host cannot read on a device

  Options<> options() const {
    return {
        .q_positions = q_positions, .k_positions = k_positions, .key_counts = key_counts, .length = length};
  }

  std::string text() const {
    return join(queries, queries == 1 ? " query on " : " queries on ", keys, " keys",
                k_positions.given() ? " at scattered positions" : "", key_counts.given() ? " or fewer" : "");
  }
};

/// As after eviction: each KV head has kept other tokens, so positions are not indices.
inline Trial scattered(const testing::Options& options, std::int64_t queries, std::int64_t keys) {
  Trial trial{.queries = queries,
              .keys = keys,
              .q_positions = Tensor<std::int32_t>({queries}),
              .k_positions = Tensor<std::int32_t>({options.batch, options.kv_heads, keys}),
              .length = options.tokens};
  const auto draw = [&options](Tensor<std::int32_t>& positions, std::int64_t count) {
    for (std::int64_t i = 0; i < positions.size(); ++i) {
      const std::int64_t first = i % count * options.tokens / count;
      const auto room = static_cast<std::uint64_t>((i % count + 1) * options.tokens / count - first);
      positions.data()[i] =
          static_cast<std::int32_t>(first + static_cast<std::int64_t>(hash(options.seed, count, i) % room));
    }
  };
  draw(trial.q_positions, queries);
  draw(trial.k_positions, keys);
  return trial;
}

/// Each head has its own number of keys, and at least one for each query.
inline Trial ragged(const testing::Options& options, std::int64_t queries) {
  Trial trial{.queries = queries,
              .keys = options.tokens,
              .key_counts = Tensor<std::int32_t>({options.batch, options.kv_heads}),
              .length = options.tokens};
  const std::int64_t heads = trial.key_counts.size();
  for (std::int64_t head = 0; head < heads; ++head) {
    trial.key_counts.data()[head] =
        static_cast<std::int32_t>(options.tokens - (options.tokens - queries) * head / heads);
  }
  return trial;
}

/// Enough for each backend's prefill kernel, and no whole number of tiles.
inline constexpr std::int64_t kPromptTokens = 139;
inline constexpr std::int64_t kChunkTokens = 23;

inline std::vector<Trial> trials(const testing::Options& options) {
  const std::int64_t tokens = options.tokens;
  if (options.queries > 0) return {{options.queries, tokens}};
  const std::int64_t prompt = std::min(tokens, kPromptTokens);
  const std::int64_t chunk = std::min(tokens, kChunkTokens);
  const std::int64_t survivors = std::min(prompt, (tokens + 1) / 2);
  return {{prompt, prompt},
          {chunk, tokens},
          {1, tokens},
          ragged(options, std::min<std::int64_t>(tokens, 2)),
          scattered(options, std::min(chunk, survivors), survivors)};
}

/// Uniform, with unit spread.
template <class T>
Tensor<T> noise(const Shape& shape, std::uint64_t seed) {
  Tensor<T> result(shape);
  for (std::int64_t i = 0; i < result.size(); ++i)
    result.data()[i] = convert<T>(std::sqrt(12.0F) * (uniform(seed, i) - 0.5F));
  return result;
}

/// A whole text's queries, keys and values, and the parts that a trial takes.
template <class T, class Space = Host>
struct Text {
  Tensor<T, Space> queries;
  Tensor<T, Space> keys;
  Tensor<T, Space> values;

  auto q(const Trial& trial) const {
    return queries.view().slice(2, trial.keys - trial.queries, trial.queries);
  }
  auto k(const Trial& trial) const { return keys.view().slice(2, 0, trial.keys); }
  auto v(const Trial& trial) const { return values.view().slice(2, 0, trial.keys); }

  template <class Change>
  auto map(const Change& change) const {
    using Changed = decltype(change(keys));
    return Text<typename Changed::Value, typename Changed::Space>{change(queries), change(keys),
                                                                  change(values)};
  }
};

template <class T>
Text<T> random_text(const testing::Options& options) {
  const Shape per_kv_head{options.batch, options.kv_heads, options.tokens, options.dim};
  return {noise<T>({options.batch, options.heads, options.tokens, options.dim}, hash(options.seed, 1)),
          noise<T>(per_kv_head, hash(options.seed, 2)), noise<T>(per_kv_head, hash(options.seed, 3))};
}

}  // namespace attn::detail::checking
