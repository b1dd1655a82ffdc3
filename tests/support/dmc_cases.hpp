#pragma once

#include <doctest/doctest.h>

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "attn/library.hpp"
#include "attn/reference/reference.hpp"
#include "support/plain_layer.hpp"
#include "support/random_layers.hpp"
#include "support/tensors.hpp"

// DMC on any backend against a plain model, which keeps every token and makes each entry anew at each step.

namespace dmc_cases {

inline constexpr std::int64_t kTokens = 48;

inline auto spec_of(const attn::position::Rope& rope = attn::position::Rope{{.dim = 8}}) {
  return attn::spec().position(rope).mask(attn::mask::Causal{});
}

inline attn::heads::Gqa grouped() { return attn::heads::Gqa{{.heads = 4, .kv_heads = 2, .dim = 10}}; }

struct Choice {
  double merge;
  double weight;
};

/// The state after the last of `count` tokens: the weighted mean of as many as the merges and the window
/// reach.
inline plain::Token state_of(const std::vector<plain::Token>& tokens, const std::vector<Choice>& choices,
                             std::size_t count, std::size_t window) {
  plain::Token state{{}, {}, {}, tokens[count - 1].position};
  plain::Vector weights(count);
  double reach = 1;
  double total = 0;
  for (std::size_t i = count; i-- > 0 && (window == 0 || count - i <= window); reach *= choices[i].merge)
    total += weights[i] = reach * choices[i].weight;
  for (std::size_t i = 0; i < count; ++i) {
    plain::add_scaled(state.key, weights[i] / total, tokens[i].key);
    plain::add_scaled(state.value, weights[i] / total, tokens[i].value);
  }
  return state;
}

struct Expected {
  attn::Tensor<double> outputs;
  std::vector<std::vector<std::int32_t>> positions;  ///< of each head's entries
};

/// Without decisions, they come from the channel, which is zeroed before and after RoPE.
inline Expected expected(const plain::Layer& layer, const attn::Tensor<float>& x,
                         const attn::select::Dmc& dmc, const attn::select::DmcDecisions* given) {
  const auto channel = static_cast<std::size_t>(dmc.channel);
  const auto silenced = [&](plain::Vector vector) {
    if (given == nullptr) vector[channel] = 0;
    return vector;
  };
  plain::Cache cache;
  std::vector<std::vector<Choice>> all_choices(static_cast<std::size_t>(x.extent(0)) * layer.kv_heads);
  std::vector<std::vector<plain::Token>> all_states(all_choices.size());
  auto outputs = plain::run(layer, x, 0, cache, [&](plain::Token token, std::vector<plain::Token>& held) {
    const auto head = static_cast<std::size_t>(&held - cache.data());
    std::vector<Choice>& choices = all_choices[head];
    std::vector<plain::Token>& states = all_states[head];
    if (given != nullptr) {
      const std::int64_t at = static_cast<std::int64_t>(head) * x.extent(1) + token.position;
      choices.push_back({given->merge.data()[at], given->weight.data()[at]});
    } else {
      double mean = 0;
      for (const plain::Vector& q : token.queries)
        mean += q[channel] / static_cast<double>(token.queries.size());
      choices.push_back({token.key[channel] > 5 ? 1.0 : 0.0, 1 / (1 + std::exp(-mean - 5))});
    }
    token.key = silenced(token.key);
    held.push_back(token);
    states.push_back(state_of(held, choices, held.size(), static_cast<std::size_t>(dmc.window)));

    std::vector<plain::Vector> each;
    for (const plain::Vector& unrotated : token.queries) {
      const plain::Vector q = silenced(layer.rotated(silenced(unrotated), token.position));
      plain::Vector logits;
      for (std::size_t i = 0; i < states.size(); ++i) {
        logits.push_back(layer.scale *
                             plain::dot(q, silenced(layer.rotated(states[i].key, states[i].position))) +
                         (i + 1 < states.size() ? std::log(1 - choices[i + 1].merge) : 0));
      }
      each.push_back(plain::Layer::mixed(plain::softmax(logits), states));
    }
    return each;
  });
  Expected all{std::move(outputs), {}};
  for (const std::vector<Choice>& choices : all_choices) {
    all.positions.emplace_back();
    for (std::size_t i = 0; i < choices.size(); ++i) {
      if (i + 1 == choices.size() || choices[i + 1].merge < 1)
        all.positions.back().push_back(static_cast<std::int32_t>(i));
    }
  }
  return all;
}

/// Each head merges more often than the one before.
inline attn::select::DmcDecisions drawn_decisions(std::int64_t kv_heads, bool is_relaxed) {
  attn::select::DmcDecisions drawn{attn::Tensor<float>({2, kv_heads, kTokens}),
                                   attn::Tensor<float>({2, kv_heads, kTokens})};
  for (std::int64_t i = 0; i < drawn.merge.size(); ++i) {
    const std::int64_t head = i / kTokens;
    const float draw = attn::detail::uniform(1, i);
    drawn.merge.data()[i] =
        is_relaxed ? draw : static_cast<float>(draw < 0.2F * static_cast<float>(head + 1));
    drawn.weight.data()[i] = 0.1F + attn::detail::uniform(2, i);
  }
  return drawn;
}

/// Biases that put the channel of each key around the threshold, and that of each query where omega varies.
template <class T, class B>
auto deciding_layer(const B& backend, const attn::position::Rope& rope, std::int64_t channel) {
  auto weights = random_layer<T>(backend, grouped(), spec_of(rope)).weights();
  weights.query_norm = weights.key_norm = {};
  const auto biased = [&](std::int64_t heads, T bias) {
    attn::Tensor<T> all({heads * grouped().dim()});
    for (std::int64_t head = 0; head < heads; ++head) all(head * grouped().dim() + channel) = bias;
    return attn::to(backend, all);
  };
  weights.query.bias = biased(4, -5);
  weights.key.bias = biased(2, 5);
  return attn::Attention{backend, grouped(), spec_of(rope), std::move(weights)};
}

/// Reads one text in `chunks`.
template <class Layer, class Storage>
void check_layer(const Layer& layer, const plain::Layer& model, const Storage& storage,
                 const attn::select::Dmc& dmc, const attn::select::DmcDecisions* given,
                 const std::vector<std::int64_t>& chunks = {0, 30, 1, 1, 1, 1, 1, 0, 2, 1, 7, 1, 1, 1}) {
  const auto& backend = layer.backend();
  const auto x = noise({2, kTokens, kRandomLayerWidth}, 1);
  const Expected wanted = expected(model, x, dmc, given);
  auto cache = layer.cache(storage, dmc);
  for (const std::int64_t tokens : chunks) {
    const std::int64_t first = cache.seen();
    CAPTURE(first);
    const auto chunk = attn::to(backend, x.view().slice(1, first, tokens));
    const auto part = [&](const attn::Tensor<float>& all) {
      return attn::to_host(all.view().slice(2, first, tokens));
    };
    const auto y = given != nullptr ? layer(chunk, cache, {part(given->merge), part(given->weight)})
                                    : layer(chunk, cache);
    CHECK(max_gap(attn::to_host(backend, y), wanted.outputs.view().slice(1, first, tokens)) < 4e-6);
  }
  REQUIRE(cache.seen() == kTokens);
  const std::int64_t kv_heads = layer.heads().kv_heads();
  for (std::int64_t head = 0; head < 2 * kv_heads; ++head)
    CHECK(cache.count(head / kv_heads, head % kv_heads) ==
          std::ssize(wanted.positions[static_cast<std::size_t>(head)]));
  const auto& entries = cache.entries(backend);
  CHECK(entries.is_ragged() == (dmc.temperature == 0));
  const auto positions = attn::to_host(backend, entries.positions());
  for (std::int64_t head = 0; head < 2 * kv_heads; ++head) {
    const std::int32_t* const row = positions.data() + head * entries.size();
    CHECK(std::vector(row, row + entries.count(head / kv_heads, head % kv_heads)) ==
          wanted.positions[static_cast<std::size_t>(head)]);
  }
}

template <class B, class Heads, class Storage>
void check_given(const B& backend, const Heads& heads, const Storage& storage, const attn::select::Dmc& dmc) {
  const auto exact = random_layer<double>(attn::Reference{}, heads, spec_of());
  const auto decisions = drawn_decisions(heads.kv_heads(), dmc.temperature > 0);
  check_layer(random_layer(backend, heads, spec_of()),
              plain::layer_of(heads, exact.weights(), attn::position::Rope{{.dim = 8}}), storage, dmc,
              &decisions);
}

template <class B, class... Chunks>
void check_channel(const B& backend, const attn::position::Rope& rope, const attn::select::Dmc& dmc,
                   const Chunks&... chunks) {
  const auto exact = deciding_layer<double>(attn::Reference{}, rope, dmc.channel);
  check_layer(deciding_layer<float>(backend, rope, dmc.channel),
              plain::layer_of(grouped(), exact.weights(), rope), attn::cache::Dense{}, dmc, nullptr,
              chunks...);
}

}  // namespace dmc_cases
