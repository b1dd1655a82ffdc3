#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "attn/cache/needs.hpp"
#include "attn/core/transfer.hpp"
#include "attn/heads/layout.hpp"
#include "attn/layer/blend/frequencies.hpp"
#include "attn/layer/chunk.hpp"
#include "attn/select/blend_scorer.hpp"

// What a blend refuses.

namespace attn::detail {

/// A blend and its layers read each other's results without waiting.
template <class B>
void check_same_stream([[maybe_unused]] const B& of_blend, [[maybe_unused]] const B& of_layer) {
  if constexpr (requires { of_blend.stream; }) {
    if (of_blend.stream == of_layer.stream) return;
    fail<ArgumentError>(
        "Blend: the layer runs on another stream than the blend; expected both to have one backend");
  }
}

/// For a text of `cached` tokens in chunks, and then a `question` of so many.
inline void check_blendable(const Needs& needs, std::int64_t cached, std::int64_t question) {
  const char* const needed = needs.mass            ? "mass"
                             : needs.query_moments ? "query_moments"
                             : needs.distance      ? "distance"
                             : needs.renumber      ? "renumber"
                                                   : nullptr;
  if (needed != nullptr) {
    fail<ArgumentError>("Blend: the cache was made with ", needed,
                        ", which needs every token to attend; expected one that needs at most the question's "
                        "queries, as for SnapKv or L2Norm");
  }
  if (cached > 0 && needs.queries > question) {
    fail<ArgumentError>("Blend: the cache keeps ", needs.queries,
                        " queries; expected at most the question's ", question,
                        ". Shorten the scorer's window, or move the chunks' last tokens into the question");
  }
}

template <class T, class Space>
void check_chunk_shape(std::size_t which, const ChunkKv<T, Space>* chunk, std::int64_t batch,
                       const HeadLayout& layout) {
  if (chunk == nullptr) fail<ArgumentError>("Blend: chunk ", which, " is null; expected a ChunkKv");
  const Shape keys{batch, layout.kv_heads, chunk->keys.rank() == 4 ? chunk->tokens() : 1, layout.key_dim};
  const Shape values = layout.values_in_keys ? Shape() : Shape{batch, keys[1], keys[2], layout.value_dim};
  if (chunk->keys.shape() != keys || chunk->values.shape() != values) {
    fail<ShapeError>("Blend: chunk ", which, " has keys ", chunk->keys.shape(), " and values ",
                     chunk->values.shape(), "; expected ", keys, " and ", values, " for this layer and x");
  }
}

/// Each chunk's first position when they follow `seen` tokens, and then the question's.
template <class T, class Space>
std::vector<std::int32_t> checked_starts(const std::vector<const ChunkKv<T, Space>*>& chunks,
                                         std::int64_t batch, const HeadLayout& layout, std::int64_t seen) {
  std::vector<std::int32_t> starts{static_cast<std::int32_t>(seen)};
  for (const ChunkKv<T, Space>* const chunk : chunks) {
    check_chunk_shape(starts.size() - 1, chunk, batch, layout);
    checked_start("Blend", "a chunk's position", starts.back(), chunk->tokens());
    starts.push_back(static_cast<std::int32_t>(starts.back() + chunk->tokens()));
  }
  return starts;
}

/// A chunk's later layers were computed from attention under its frequencies, which no move can change.
template <class T, class Space>
void check_frequencies(const std::vector<const ChunkKv<T, Space>*>& chunks,
                       const std::vector<double>& expected, std::int64_t length) {
  for (std::size_t which = 0; which < chunks.size(); ++which) {
    const std::vector<double>& own = chunks[which]->frequencies;
    if (own.size() != expected.size()) {
      fail<ArgumentError>("Blend: chunk ", which, " has ", own.size(),
                          " rotary frequencies; expected this layer's ", expected.size());
    }
    const std::size_t pair = first_other_frequency(own, expected);
    if (pair == own.size()) continue;
    fail<ArgumentError>("Blend: chunk ", which, " was prefilled with frequency ", own[pair], " for pair ",
                        pair, "; expected this layer's ", expected[pair], " at length ", length,
                        ". If the rotation follows the length, give that as ChunkOptions::length");
  }
}

/// Above 0 if a token's keys and values differ from its chunk's by more than rounding.
struct BeyondRounding {
  double tolerance;

  ATTN_HD float operator()(const auto& token) const {
    double squares = 0;
    for (std::int32_t head = 0; head < token.kv_heads(); ++head) {
      for (std::int32_t c = 0; c < token.dim(); ++c) squares += square(token.key(head, c));
      for (std::int32_t c = 0; c < token.value_dim(); ++c) squares += square(token.value(head, c));
    }
    return token.key_deviation() + token.value_deviation() <= square(tolerance) * squares ? 0.0F : 1.0F;
  }

  ATTN_HD static double square(double x) { return x * x; }
};

/// Layer 0's keys and values ignore context, so a chunk that belongs here has the fresh ones. It waits.
template <class B, class T, class Space>
void check_first_layer(const B& backend, const ChunkTables<T, Space>& tables, std::int64_t tokens,
                       const std::vector<const ChunkKv<T, Space>*>& chunks) {
  // A few units in the last place of a 16-bit type. In float, the order of the sums decides.
  const BeyondRounding scorer{std::same_as<T, bf16> ? 0x1p-5 : std::same_as<T, f16> ? 0x1p-8 : 0x1p-13};
  const Tensor<float> faults = move_to_host(backend, score_chunks(backend, scorer, tables, tokens));
  for (std::int64_t i = 0; i < faults.size(); ++i) {
    if (faults.data()[i] == 0) continue;
    std::size_t which = 0;
    std::int64_t index = i % tokens;
    while (index >= chunks[which]->tokens()) index -= chunks[which++]->tokens();
    const std::int64_t start = to_host(backend, tables.starts)(which);
    fail<ArgumentError>("Blend: token ", index, " of chunk ", which,
                        " has other keys and values in layer 0 than x gives; expected a chunk of the same "
                        "tokens and weights. "
                        "It was prefilled at position ",
                        chunks[which]->first_position, " and now stands at ", start,
                        "; an additive position encoder needs the two to be equal");
  }
}

}  // namespace attn::detail
