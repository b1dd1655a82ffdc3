#pragma once

#include <concepts>
#include <cstdint>
#include <utility>

#include "attn/library.hpp"
#include "support/tensors.hpp"

inline constexpr std::int64_t kRandomLayerWidth = 24;

/// A layer with every bias and norm that its heads allow. It has the same weights on each backend, and in
/// double as in float.
template <class T = float, class B, class Heads, class S>
auto random_layer(const B& backend, const Heads& heads, const S& spec) {
  using Layer = attn::Attention<B, Heads, S, T>;
  constexpr std::int64_t kWidth = kRandomLayerWidth;
  const auto linear = [&backend](std::int64_t outputs, std::int64_t inputs, std::uint32_t seed) {
    return attn::Linear<T, typename B::Space>{attn::to(backend, noise<T>({outputs, inputs}, seed, 0.2F)),
                                              attn::to(backend, noise<T>({outputs}, seed + 10, 0.2F))};
  };
  const auto gain = [&backend](std::int64_t size, std::uint32_t seed) {
    return attn::to(backend, noise<T>({size}, seed, 0.2F, 1));
  };
  typename Layer::Weights weights{.query = linear(heads.heads() * heads.dim(), kWidth, 1),
                                  .output = linear(kWidth, heads.heads() * heads.value_dim(), 4)};
  if constexpr (std::same_as<Heads, attn::heads::Mla>) {
    if (heads.q_rank() > 0) {
      weights.query_down = linear(heads.q_rank(), kWidth, 7);
      weights.query_norm = gain(heads.q_rank(), 5);
      weights.query = linear(heads.heads() * heads.dim(), heads.q_rank(), 1);
    }
    weights.kv_down = linear(heads.cache_width(), kWidth, 2);
    weights.kv_norm = gain(heads.kv_rank(), 6);
    weights.kv_up =
        linear(heads.heads() * (heads.nope_dim() + heads.value_dim()), heads.kv_rank(), 3).weight.tensor();
  } else {
    weights.key = linear(heads.kv_heads() * heads.dim(), kWidth, 2);
    if (std::derived_from<Heads, attn::heads::Gqa>)
      weights.value = linear(heads.kv_heads() * heads.value_dim(), kWidth, 3);
    weights.query_norm = gain(heads.dim(), 5);
    weights.key_norm = gain(heads.dim(), 6);
  }
  return Layer{backend, heads, spec, std::move(weights)};
}

/// No two of its sizes are equal.
inline attn::heads::Mla small_mla(attn::heads::MlaForm form = attn::heads::MlaForm::Cheaper) {
  return attn::heads::Mla{
      {.heads = 3, .q_rank = 14, .kv_rank = 20, .nope_dim = 10, .rope_dim = 8, .value_dim = 6, .form = form}};
}

inline attn::heads::SharedKv small_shared_kv(bool rotated_values) {
  return attn::heads::SharedKv{
      {.heads = 4, .kv_heads = 2, .dim = 18, .rope_dim = 8, .rotated_values = rotated_values}};
}
